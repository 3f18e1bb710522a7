"""Settings of PyTorch's code generator. Any can be set, and these can be read. None has an effect."""

from functools import partial
from types import SimpleNamespace

from penlight._dynamo import _patching

epilogue_fusion = fx_graph_cache = True
conv_1x1_as_mm = coordinate_descent_tuning = cpp_wrapper = fallback_random = freezing = max_autotune = False
max_autotune_gemm_search_space = "DEFAULT"
aot_inductor, cpp, cuda, trace, triton = (SimpleNamespace() for _ in range(5))

patch = partial(_patching.patch, __name__)
