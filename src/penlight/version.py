"""penlight's own version, and that of the CUDA runtime if there is a GPU."""

from penlight.torch_version import __version__ as __version__

penlight = "0.1.0"
debug = False
git_version = "Unknown"  # libraries take a PyTorch without one for a private build
hip = rocm = xpu = None


def __getattr__(name: str) -> str | None:
    if name != "cuda":
        raise AttributeError(f"{__name__} has no {name!r}")
    from penlight.cuda import _device

    if not _device.is_available():
        return None
    major, minor = divmod(_device.runtime().runtimeGetVersion() // 10, 100)
    return f"{major}.{minor}"
