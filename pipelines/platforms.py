"""Whether the pinned packages have wheels here. The Makefile asks before installing, so any Python 3.6 must run it."""

import platform
import sys
import sysconfig

PYTHONS = ((3, 11), (3, 14))
OLDEST_MACOS = (14,)
OLDEST_GLIBC = (2, 28)


def _numbers(version: str) -> "tuple[int, ...]":
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def problem(cuda: bool) -> "str | None":
    system, processor = platform.system(), platform.machine()
    if not PYTHONS[0] <= sys.version_info[:2] <= PYTHONS[1] or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return (
            f"Python 3.11 to 3.14, in its usual build with the GIL, and this is {platform.python_version()}; "
            "install one and name it, as in `make run PYTHON=python3.13`"
        )
    if cuda and (system, processor) != ("Linux", "x86_64"):
        return "x86-64 Linux for CUDA; `make run` builds cuda variants anywhere, and checks them on the CPU"
    if system == "Darwin":
        if processor != "arm64":
            return "Apple silicon on a Mac, and this Python is for Intel; use an arm64 Python, or a Linux machine"
        if _numbers(platform.mac_ver()[0]) < OLDEST_MACOS:
            return f"macOS 14 or newer, and this is {platform.mac_ver()[0]}; update it, or use a Linux machine"
        return None
    if system != "Linux" or processor not in ("x86_64", "aarch64"):
        return f"Linux on x86-64 or ARM64, or macOS, and this is {system} on {processor}; on Windows, use WSL"
    library, version = platform.libc_ver()
    if library != "glibc" or _numbers(version) < OLDEST_GLIBC:
        return "glibc 2.28 or newer; use a newer distribution or container, such as Debian 12, and not Alpine"
    return None


if __name__ == "__main__":
    needed = problem(cuda="cuda" in sys.argv[1:])
    sys.exit(needed and f"Olive Press needs {needed}.")
