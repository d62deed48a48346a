"""What a stage's function is given inside its worker process."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    options: dict[str, Any]
    inputs: dict[str, Path]  # Earlier stages' folders, and data files.
    output: Path  # An empty folder, renamed into place if the function returns.
    scratch: Path  # Deleted afterwards.
    token: str | None = field(default=None, repr=False)

    @property
    def trust_remote_code(self) -> bool:
        return bool(self.options.get("trust_remote_code"))

    def model(self, name: str = "model") -> Path:
        """The model folder that an earlier stage wrote."""
        return self.inputs[name] / "model"
