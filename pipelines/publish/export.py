"""What a push would send, in a folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pipelines.errors import Failed, Refused, explain
from pipelines.publish import push
from pipelines.record import Record, Result


def _exported_before(folder: Path) -> list[Path]:
    evidence = folder / push.EVIDENCE
    paths = [folder / name for name in push.files_of(evidence.read_bytes())] if evidence.is_file() else []
    return [path for path in paths if path.resolve().is_relative_to(folder.resolve()) and path.is_file()]


def write(record: Record, variants: Sequence[Result], repo: str, folder: Path, *, replace: bool = False) -> None:
    """As a push does, it replaces an earlier export whole, and leaves other files alone."""
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file; name a folder.")
    files = {folder / name: content for name, content in push.contents(record, variants, repo).items()}
    lost = sorted({*_exported_before(folder), *(path for path in files if path.exists())})
    if lost and not replace:
        names = ", ".join(str(path.relative_to(folder)) for path in lost[:4]) + (" and more" if len(lost) > 4 else "")
        raise Refused(f"This would replace {names} in {folder}; add --replace to go ahead, or name another folder.")
    if any(path.resolve().is_relative_to(Path(str(variant.path)).resolve()) for path in files for variant in variants):
        raise Refused(f"{folder} is the build's own folder in the store; name another.")
    try:
        for path in lost:
            path.unlink()
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                shutil.copyfile(content, path)
    except OSError as error:
        raise Failed(f"The export in {folder} is incomplete. {explain(error)}") from error
