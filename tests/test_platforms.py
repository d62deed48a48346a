import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.specifiers import SpecifierSet

from pipelines import platforms
from tests import product


@pytest.mark.parametrize(
    ("python", "system", "processor", "release", "cuda", "needed"),
    [
        ((3, 11), "Linux", "x86_64", "2.28", True, None),
        ((3, 14), "Linux", "aarch64", "2.41", False, None),
        ((3, 12), "Darwin", "arm64", "14.0", False, None),
        ((3, 10), "Linux", "x86_64", "2.36", False, "Python 3.11 to 3.14"),
        ((3, 15), "Linux", "x86_64", "2.36", False, "Python 3.11 to 3.14"),
        ((3, 12), "Darwin", "x86_64", "15.1", False, "Apple silicon"),
        ((3, 12), "Darwin", "arm64", "13.6.1", False, "macOS 14"),
        ((3, 12), "Darwin", "arm64", "15.1", True, "x86-64 Linux for CUDA"),
        ((3, 12), "Linux", "x86_64", "2.17", False, "glibc 2.28"),
        ((3, 12), "Linux", "armv7l", "2.36", False, "Linux on x86-64 or ARM64"),
        ((3, 12), "Windows", "AMD64", "11", False, "use WSL"),
    ],
)
def test_it_says_what_is_needed(python, system, processor, release, cuda, needed, monkeypatch):
    answers = {"system": system, "machine": processor, "mac_ver": (release,), "libc_ver": ("glibc", release)}
    for name, answer in answers.items():
        monkeypatch.setattr(platforms.platform, name, lambda answer=answer: answer)
    monkeypatch.setattr(platforms, "sys", SimpleNamespace(version_info=python))
    found = platforms.problem(cuda)
    assert needed in found if needed else found is None


def test_pip_takes_the_same_pythons():
    allowed = SpecifierSet(tomllib.loads((product.ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    minors = [minor for minor in range(30) if f"3.{minor}.1" in allowed]
    assert ((3, minors[0]), (3, minors[-1])) == platforms.PYTHONS


def test_make_stops_before_it_installs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.machine = lambda: 'sparc'\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    environment = tmp_path / "environment"
    command = ["make", f"{environment}/bin/python", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=product.ROOT, capture_output=True, text=True)
    assert done.returncode
    assert "Olive Press needs" in done.stderr
    assert not environment.exists()
