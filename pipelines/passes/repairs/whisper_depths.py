"""Whisper with fewer decoder than encoder layers, as large-v3-turbo has.

The encoder's graph also projects its output for each decoder layer's cross-attention. The builder of
onnxruntime-genai 0.15 counts those by the encoder's own layers, and runs off the end of the decoder.
"""

import sys
from typing import Any
from unittest.mock import patch

from onnxruntime_genai.models import builder

whisper = sys.modules[builder.WhisperModel.__module__]  # The builder imports it under a name of its own.


class WhisperEncoder(whisper.WhisperEncoder):  # type: ignore[misc, name-defined]
    def __init__(self, config: Any, *arguments: Any) -> None:
        self._decoder_layers = config.decoder_layers
        super().__init__(config, *arguments)

    def make_inputs_and_outputs(self) -> None:
        with patch.object(self, "num_layers", self._decoder_layers):
            super().make_inputs_and_outputs()

    def make_postprocessing_nodes(self) -> None:
        with patch.object(self, "num_layers", self._decoder_layers):
            super().make_postprocessing_nodes()
