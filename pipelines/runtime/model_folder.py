"""A model that a stage was given, with what opening it takes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipelines.runtime import models
from pipelines.runtime.decoder import Decoder


@dataclass(frozen=True)
class ModelFolder:
    folder: Path
    scratch: Path
    trust_remote_code: bool = False

    def decoder(self, *, parallel: bool = False, lean: bool = False, quick: bool = False) -> Decoder:
        return models.open_decoder(
            self.folder,
            self.scratch,
            trust_remote_code=self.trust_remote_code,
            parallel=parallel,
            lean=lean,
            quick=quick,
        )

    def generator(self) -> models.Generator:
        return models.open_generator(self.folder, self.scratch, trust_remote_code=self.trust_remote_code)

    def tokenizer(self) -> Any:
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Any:
        from pipelines.runtime.tokenizer import load_tokenizer

        return load_tokenizer(self.folder, trust_remote_code=self.trust_remote_code)

    def stop_tokens(self) -> list[int]:
        from pipelines.runtime.tokenizer import stop_tokens

        return stop_tokens(self.folder, tokenizer=self._tokenizer)
