"""Build only the language model of a multimodal checkpoint (onnxruntime-genai 0.15.2).

Given the whole config, the builder makes a graph that takes embeddings and not tokens, which can't run
without the vision parts that it doesn't make. It also reads the config again for the special tokens, and
fails if they are only in the text config.
"""

import copy
import sys
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from onnxruntime_genai.models import builder

_base = sys.modules[builder.Model.__module__]  # The builder imports it under a name of its own.


def install(stack: ExitStack, config: Any) -> Any:
    """The language model's config."""
    text = config.get_text_config()
    if text is not config:
        text._name_or_path = config._name_or_path
        reader = SimpleNamespace(from_pretrained=lambda *arguments, **options: copy.deepcopy(text))
        stack.enter_context(patch.object(_base, "AutoConfig", reader))
    return text
