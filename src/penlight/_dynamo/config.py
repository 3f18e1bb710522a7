"""Settings of PyTorch's compiler. Any can be set, and these can be read. None has an effect on eager code."""

from functools import partial

from penlight._dynamo import _patching

cache_size_limit = recompile_limit = 8
accumulated_cache_size_limit = accumulated_recompile_limit = 256
assume_static_by_default = automatic_dynamic_shapes = dynamic_shapes = True
force_parameter_static_shapes = inline_inbuilt_nn_modules = optimize_ddp = True
capture_dynamic_output_shape_ops = capture_scalar_outputs = compiled_autograd = False
disable = error_on_recompile = suppress_errors = verbose = False
reorderable_logging_functions: set[object] = set()

patch = partial(_patching.patch, __name__)
