"""Describes this installation, for a bug report: `python -m torch.utils.collect_env`."""

from __future__ import annotations

import platform
import sys
from importlib import metadata
from typing import NamedTuple

import penlight

_PACKAGES = ("torch", "penlight", "numpy", "scipy", "onnx", "mpi", "cupy")


class SystemEnv(NamedTuple):
    """The facts that `get_pretty_env_info` shows."""

    torch_version: str
    penlight_version: str
    is_debug_build: str
    os: str
    libc_version: str
    python_version: str
    python_platform: str
    is_cuda_available: str
    cuda_runtime_version: str | None
    cudnn_version: int | None
    cpu_info: str
    pip_packages: str


def get_env_info() -> SystemEnv:
    """Looks at this process, and starts no other."""
    installed = {f"{each.name}=={each.version}" for each in metadata.distributions()}
    kernels = penlight.backends.cpu.get_cpu_capability()
    return SystemEnv(
        torch_version=str(penlight.__version__),
        penlight_version=penlight.version.penlight,
        is_debug_build=str(penlight.version.debug),
        os=f"{platform.system()} {platform.release()}",
        libc_version="-".join(platform.libc_ver()),
        python_version=sys.version.replace("\n", " "),
        python_platform=sys.platform,
        is_cuda_available=str(penlight.cuda.is_available()),
        cuda_runtime_version=penlight.version.cuda,
        cudnn_version=penlight.backends.cudnn.version(),
        cpu_info=f"{platform.machine()}, {kernels} kernels, {penlight.get_num_threads()} threads",
        pip_packages="\n".join(sorted(p for p in installed if any(word in p.lower() for word in _PACKAGES))),
    )


def get_pretty_env_info() -> str:
    """A line for each fact."""
    facts = get_env_info()._asdict().items()
    return "\n".join(f"{name.replace('_', ' ')}: " + str(fact).replace("\n", ", ") for name, fact in facts)


def main() -> None:
    """Prints the facts."""
    print(get_pretty_env_info())


if __name__ == "__main__":
    main()
