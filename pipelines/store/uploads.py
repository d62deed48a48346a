"""Files from a browser that a run reads while it runs, and so must outlive the page's own cache."""

import shutil
from pathlib import Path

from pipelines import digests
from pipelines.store.database import Store, writing


def keep(store: Store, files: list[Path]) -> Path:
    """The same files get the same folder, so a preview and a start share it. Cleaning spares it for an hour."""
    name = digests.fingerprint({file.name: digests.of_file(file) for file in files})[:16]
    folder = store.home / "uploads" / name / "uploaded clips"
    with writing(), store.lock("cleaning"):
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            target = folder / file.name
            if not target.is_file() or target.stat().st_size != file.stat().st_size:
                shutil.copyfile(file, target)
        folder.parent.touch()
    return folder
