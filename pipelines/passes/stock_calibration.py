"""Olive's own selection and GPTQ passes, reading their text from a file.

olive-ai 0.13.0's `kld_gradient` can only download WikiText. The algorithms are Olive's, unchanged.
"""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from olive.passes.pass_config import PassConfigParam
from olive.passes.pytorch.gptq import Gptq
from olive.passes.pytorch.selective_mixed_precision import SelectiveMixedPrecision

from pipelines.passes import handlers
from pipelines.runtime.tokenizer import load_tokenizer, windows

_OPTIONS = {
    "calibration": PassConfigParam(type_=str, required=True, description="A UTF-8 text file."),
    "windows": PassConfigParam(type_=int, default_value=16, description="Windows of text."),
    "window_length": PassConfigParam(type_=int, default_value=512, description="Tokens per window."),
}


def _reading_from_file(module: str, model: Any, config: Any) -> Any:
    def dataset(*_: Any, **__: Any) -> list[dict[str, torch.Tensor]]:
        remote = bool(model.get_load_kwargs().get("trust_remote_code"))
        tokenizer = load_tokenizer(handlers.checkpoint_folder(model.model_name_or_path), trust_remote_code=remote)
        text = Path(config.calibration).read_text(encoding="utf-8")
        rows = torch.tensor(windows(tokenizer, text, config.windows, config.window_length, spread=True))[:, None]
        return [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in rows]

    return patch(f"olive.passes.pytorch.{module}.get_calibration_dataset", dataset)


class PressSelectiveMixedPrecision(SelectiveMixedPrecision):  # type: ignore[misc]
    """`SelectiveMixedPrecision` on a text file."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> Any:
        return super()._default_config(accelerator_spec) | _OPTIONS

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        with _reading_from_file("selective_mixed_precision", model, config):
            return super()._run_for_config(model, config, output_model_path)


class PressGptq(Gptq):  # type: ignore[misc]
    """`Gptq` on a text file."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> Any:
        return super()._default_config(accelerator_spec) | _OPTIONS

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        with _reading_from_file("quant_utils", model, config):
            return super()._run_for_config(model, config, output_model_path)
