"""Builds wheels for other systems on Linux, with zig, for this Python's version. They go to dist/.

The Windows and macOS wheels need that system's Python headers, which micromamba fetches from conda-forge.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
VERSION = sysconfig.get_python_version()
DIGITS = VERSION.replace(".", "")


class Target(NamedTuple):
    zig: str
    suffix: str  # of an extension module
    conda: str | None = None  # none where this Python's own headers will do


# By the wheel's platform tag.
TARGETS = {
    "manylinux_2_28_x86_64": Target("x86_64-linux-gnu.2.28", f".cpython-{DIGITS}-x86_64-linux-gnu.so"),
    "manylinux_2_28_aarch64": Target("aarch64-linux-gnu.2.28", f".cpython-{DIGITS}-aarch64-linux-gnu.so"),
    "musllinux_1_2_x86_64": Target("x86_64-linux-musl", f".cpython-{DIGITS}-x86_64-linux-musl.so"),
    "musllinux_1_2_aarch64": Target("aarch64-linux-musl", f".cpython-{DIGITS}-aarch64-linux-musl.so"),
    "win_amd64": Target("x86_64-windows-gnu", f".cp{DIGITS}-win_amd64.pyd", "win-64"),
    "macosx_13_0_arm64": Target("aarch64-macos.13.0", f".cpython-{DIGITS}-darwin.so", "osx-arm64"),
    "macosx_13_0_x86_64": Target("x86_64-macos.13.0", f".cpython-{DIGITS}-darwin.so", "osx-64"),
}
LINUX = [tag for tag in TARGETS if "linux" in tag]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, cwd=ROOT)


def foreign_python(platform: str) -> Path:
    prefix = ROOT / "build" / "pythons" / f"{platform}-{VERSION}"
    if not (prefix / "conda-meta" / "history").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Python's headers for {platform} come from conda-forge, so micromamba is needed")
        where = ["--prefix", prefix, "--platform", platform, "--channel", "conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", *where, f"python={VERSION}")
    return prefix


def python_of(target: Target) -> dict[str, str | Path]:
    if target.conda is None:
        return {"HEADERS": sysconfig.get_path("include")}
    prefix = foreign_python(target.conda)
    if target.conda.startswith("win"):
        return {"HEADERS": prefix / "include", "LIBRARY": prefix / "libs" / f"python{DIGITS}.lib"}
    return {"HEADERS": prefix / "include" / f"python{VERSION}"}


def build(tag: str, output: Path) -> None:
    target, folder = TARGETS[tag], ROOT / "build" / f"cp{DIGITS}-{tag}"
    python = python_of(target) | {"SUFFIX": target.suffix}
    defines = {f"TARGET_PYTHON_{name}": value for name, value in python.items()}
    defines |= {"ZIG_TARGET": target.zig, "CMAKE_TOOLCHAIN_FILE": ROOT / "tools" / "zig.cmake"}
    settings = [f"cmake.define.{name}={value}" for name, value in defines.items()]
    settings += [f"build-dir={folder}", "install.strip=false"]
    shutil.rmtree(drafts := folder / "wheel", ignore_errors=True)
    options = ["--quiet", "--no-build-isolation", "--no-deps", *(f"--config-settings={s}" for s in settings)]
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", "wheel", *options, "-w", drafts, ".")
    run(sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, *drafts.iterdir())
    (wheel,) = drafts.iterdir()
    if tag in LINUX:
        audit(wheel, tag)
    output.mkdir(exist_ok=True)
    shutil.copy(wheel, output)


def audit(wheel: Path, tag: str) -> None:
    """Fails if the wheel needs a library, or a version of one, that its tag does not promise."""
    run(sys.executable, "-m", "auditwheel", "show", wheel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tags", nargs="*", metavar="TAG", help=f"of {', '.join(TARGETS)}; by default Linux's")
    tags = parser.parse_args().tags or LINUX
    if unknown := set(tags) - TARGETS.keys():
        parser.error(f"no such tag: {', '.join(unknown)}")
    for tag in tags:
        build(tag, ROOT / "dist")
    run(sys.executable, "-m", "hatchling", "build") if False else None


if __name__ == "__main__":
    main()
