"""Builds wheels of every system on Linux, with zig, for this Python's version, and the alias's wheel.

The Windows and macOS wheels need that system's Python headers, which micromamba fetches from conda-forge.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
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
UNWINDER = "DeleteException GetIP GetLanguageSpecificData GetRegionStart RaiseException Resume SetGR SetIP"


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


def pip_wheel(source: str, folder: Path, *settings: str) -> None:
    options = ["--quiet", "--no-build-isolation", "--no-deps", *(f"--config-settings={s}" for s in settings)]
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", "wheel", *options, "-w", folder, source)


def system_unwinder(target: Target, folder: Path) -> Path:
    """A stand-in for libgcc_s to link with, so that zig leaves its own unwinder out.

    Before 3.14, Python ends a daemon thread by having glibc unwind it with libgcc_s, and two cannot mix.
    """
    folder.mkdir(parents=True, exist_ok=True)
    source, library = folder / "unwinder.c", folder / "unwinder.so"
    source.write_text("".join(f"void _Unwind_{name}(void) {{}}\n" for name in UNWINDER.split()))
    options = ["-target", target.zig, "-shared", "-O2", "-Wl,-soname,libgcc_s.so.1"]
    run(sys.executable, "-m", "ziglang", "cc", *options, source, "-o", library)
    return library


def name_musl(wheel: Path, processor: str) -> None:
    """Gives the C library the name that the musllinux tag promises. zig calls it libc.so."""
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", folder, wheel)
        (tree,) = Path(folder).iterdir()
        run("patchelf", "--replace-needed", "libc.so", f"libc.musl-{processor}.so.1", *tree.rglob("*.so"))
        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", wheel.parent, tree)


def audit(wheel: Path, tag: str) -> None:
    """Fails if the wheel needs a library, or a version of one, that its tag does not promise."""
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    verdict = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    needed, promised = (each.split("_", 3) for each in (verdict["overall_tag"], tag))
    if needed[0] != promised[0] or int(needed[2]) > int(promised[2]) or verdict["unsupported_isa"]:
        sys.exit(f"{wheel.name} does not keep its tag's promise: {verdict}")
    print(f"auditwheel: it runs on {verdict['overall_tag']}")


def build(tag: str, output: Path, cmake_options: list[str]) -> None:
    target, folder = TARGETS[tag], ROOT / "build" / f"cp{DIGITS}-{tag}"
    python = python_of(target) | {"SUFFIX": target.suffix}
    defines = [f"TARGET_PYTHON_{name}={value}" for name, value in python.items()]
    defines += [f"ZIG_TARGET={target.zig}", f"CMAKE_TOOLCHAIN_FILE={ROOT / 'tools' / 'zig.cmake'}"]
    if tag.startswith("manylinux"):
        defines.append(f"CMAKE_CXX_STANDARD_LIBRARIES={system_unwinder(target, folder)}")
    settings = [f"cmake.define.{define}" for define in defines + cmake_options]
    (folder / "CMakeCache.txt").unlink(missing_ok=True)  # or an earlier run's options would stay
    with tempfile.TemporaryDirectory() as drafts:
        pip_wheel(".", Path(drafts), f"build-dir={folder}", "install.strip=false", *settings)
        run(sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, *Path(drafts).iterdir())
        (wheel,) = Path(drafts).iterdir()
        if tag.startswith("musl"):
            name_musl(wheel, target.zig.partition("-")[0])
        if tag in LINUX:
            audit(wheel, tag)
        shutil.copy(wheel, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tags", nargs="*", metavar="TAG", help=f"of {', '.join(TARGETS)}; by default Linux's")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="the folder for the wheels")
    parser.add_argument("-D", action="append", default=[], metavar="NAME=VALUE", help="an option for CMake")
    options = parser.parse_args()
    if unknown := set(options.tags) - TARGETS.keys():
        parser.error(f"no such tag: {', '.join(unknown)}")
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    (output := options.output.resolve()).mkdir(parents=True, exist_ok=True)
    for tag in options.tags or LINUX:
        build(tag, output, options.D)
    pip_wheel("./alias", output)


if __name__ == "__main__":
    main()
