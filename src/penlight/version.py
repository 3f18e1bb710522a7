"""penlight's own version, and the accelerator toolkits that it was built with: none."""

from penlight.torch_version import __version__ as __version__

penlight = "0.1.0"
debug = False
cuda = hip = rocm = xpu = None
