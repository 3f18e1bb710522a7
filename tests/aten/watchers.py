"""A mode and a wrapper subclass that pass every op on."""

import penlight as torch
from penlight.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from penlight.utils._pytree import tree_map, tree_map_only


class Log(TorchDispatchMode):
    def __init__(self):
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(str(func))
        return func(*args, **kwargs)


class Boxed(torch.Tensor):
    def __new__(cls, inner):
        options = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        return torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device, **options
        )

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        result = func(*tree_map(unboxed, args), **tree_map(unboxed, kwargs))
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, cls, result))


def boxed(value):
    return Boxed(value.detach()).requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def unboxed(value):
    return value.inner if isinstance(value, Boxed) else value
