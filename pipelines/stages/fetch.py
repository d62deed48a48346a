"""Bringing a source model into the store."""

from dataclasses import field
from pathlib import Path
from typing import Any

from pipelines.errors import Failed
from pipelines.record import Source
from pipelines.stages.base import ASIDE, Job, ModelStage, Nothing, Stage
from pipelines.stages.costs import ONNX_BYTES, Costs, Needs

_DOWNLOAD_BYTES_PER_S = 100e6


class Fetch(ModelStage):
    source: Source = field(metadata=ASIDE)  # Where it lies, and what a listing says of sizes, change no byte of it.
    identity: tuple[str, ...]
    copies: bool  # Or else it links to the files.
    proof: Stage[Any] | None = field(default=None, metadata=ASIDE)  # Nothing is fetched before this has passed.

    kind = "source"
    parallel = uses_gpu = False
    online = local = True

    @staticmethod
    def identity_of(source: Source) -> tuple[str, ...]:
        where = "" if source.checked else source.location
        return where, source.subfolder, source.revision, *sorted(source.files)

    def estimate(self, costs: Costs) -> Needs:
        size = sum(self.source.files.values()) if self.source.on_hub or self.copies else 0
        return Needs(ONNX_BYTES, size, 0.5 + size / _DOWNLOAD_BYTES_PER_S)

    def run(self, job: Job) -> Nothing:
        from pipelines.models import fetch, locate

        self._compare_folder()
        fetch.run(self.source, job.output / "model", copies=self.copies, token=job.token)
        if (
            self.source.checked
            and locate.content_revision(job.output / "model", self.source.files) != self.source.revision
        ):
            raise self._changed()
        self._compare_folder()
        return Nothing()

    def verify(self) -> None:
        if not self.copies:
            self._compare_folder()

    def _compare_folder(self) -> None:
        from pipelines.models import locate

        if self.source.on_hub or self.source.checked:
            return
        if locate.in_folder(Path(self.source.location)).revision != self.source.revision:
            raise self._changed()

    def _changed(self) -> Failed:
        return Failed(f"{self.source.name} has changed since the run was started; resume it to use the new files.")
