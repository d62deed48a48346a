"""Creating or updating a Hugging Face Space from the installed product."""

from importlib import metadata
from pathlib import Path

import yaml

from pipelines.publish import commit
from pipelines.publish.destination import Destination
from pipelines.publish.remote import Remote, Tree

PACKAGES = ("pipelines", "components", "assets")
SCOPES = (
    "read-repos",  # A visitor's private models.
    "gated-repos",  # Gated ones that they were let into.
    "contribute-repos",  # New repositories, and writing to those alone.
    "write-discussions",  # Pull requests.
)
_ROOT = Path(__file__).parents[2]


def front_matter() -> dict[str, object]:
    """The README in the repository carries the same, so that the repository is a Space as it stands."""
    return {
        "title": "Olive Press",
        "emoji": "🫒",
        "sdk": "gradio",
        "sdk_version": metadata.version("gradio"),
        "python_version": "3.11",
        "app_file": "app.py",
        "license": "mit",
        "hf_oauth": True,
        "hf_oauth_scopes": list(SCOPES),
    }


def _requirements() -> bytes:
    if (_ROOT / "pyproject.toml").is_file():
        return (_ROOT / "requirements.txt").read_bytes()
    pins = [line for line in metadata.requires("olive-press") or [] if "extra ==" not in line]
    return "\n".join([*pins, ""]).encode()


def _licence() -> bytes:
    if (_ROOT / "pyproject.toml").is_file():
        return (_ROOT / "LICENSE").read_bytes()
    return str(metadata.distribution("olive-press").read_text("licenses/LICENSE")).encode()


def tree() -> dict[str, Path | bytes]:
    files: dict[str, Path | bytes] = {"app.py": _ROOT / "app.py"}
    for package in PACKAGES:
        for path in sorted((_ROOT / package).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                files[path.relative_to(_ROOT).as_posix()] = path
    front = yaml.safe_dump(front_matter(), sort_keys=False, allow_unicode=True)
    readme = (
        f"---\n{front}---\n\n# Olive Press\n\nBuild a model with Olive, prove that it works, compare it "
        "and publish it.\n"
    )
    return files | {"requirements.txt": _requirements(), "README.md": readme.encode(), "LICENSE": _licence()}


def _deployed_before(remote: Remote, found: Tree) -> list[str]:
    return [name for name in found.files if name.split("/")[0] in PACKAGES]


def deploy(where: Destination, report: commit.Report) -> commit.Outcome:
    return commit.commit(where, tree(), "Deploy Olive Press", report, _deployed_before)
