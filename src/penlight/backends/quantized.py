"""PyTorch's choice of a library for quantised layers. Programs set it, and it changes no result here."""

supported_engines = ["qnnpack", "onednn", "x86", "fbgemm"]
engine = "x86"
