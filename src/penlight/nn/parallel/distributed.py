"""DistributedDataParallel."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from penlight import Tensor, device, is_grad_enabled
from penlight.distributed._buckets import GradBucket, broadcast_tensors, strides_of
from penlight.distributed._groups import Group, GroupMember, resolve
from penlight.distributed._types import DistBackendError
from penlight.distributed.algorithms.join import Join, Joinable, JoinHook
from penlight.nn.modules.module import Module
from penlight.nn.parallel._reducer import Reducer
from penlight.nn.parallel._uneven import Shadow, begin_step
from penlight.nn.parameter import is_lazy

MEGABYTE = 1 << 20
# A small first one starts the communication early. For less, polling costs more than the overlap saves.
DEFAULT_BUCKETS_MB = (4, 25)


class _BucketCapacityConfig:
    """PyTorch's pickles of a wrapper name this."""


def _describe(name: str, tensor: Tensor) -> tuple[str, str]:
    text = f"of {tensor.dtype} and shape {tuple(tensor.shape)}"
    if tensor.requires_grad:
        return name, f"{text}, trained with strides {strides_of(tensor)}"
    return name, text


class DistributedDataParallel(Module, Joinable):
    """Trains a replica of `module` on each rank, with gradients that backward averages over the ranks.

    The first rank's parameters and buffers are copied to the others at the start, and its buffers again
    before each forward pass of training. State keys begin with `module.`.
    """

    device_type = "cpu"

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Group = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if any(parameter.is_cuda for parameter in module.parameters()):
            raise NotImplementedError("DistributedDataParallel takes a module on the CPU, not one on the GPU")
        if device_ids or output_device is not None:
            raise ValueError("device_ids and output_device are for GPUs; leave them out for a CPU module")
        if any(value is not None for value in (mixed_precision, device_mesh)):
            raise NotImplementedError("DistributedDataParallel supports no mixed_precision or device_mesh")
        if delay_all_reduce_named_params is not None or param_to_hook_all_reduce is not None:
            raise NotImplementedError("DistributedDataParallel cannot delay the reduction of some parameters")
        self.process_group = resolve(process_group)
        self.module, self.device_ids, self.output_device, self.dim = module, None, None, dim
        choices = (forward_sync_buffers, broadcast_buffers, True)
        self.broadcast_buffers = next(choice for choice in choices if choice is not None)
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        caps = bucket_cap_mb_list or (DEFAULT_BUCKETS_MB if bucket_cap_mb is None else [bucket_cap_mb])
        self._bucket_limits = [int(cap * MEGABYTE) for cap in caps]
        self.bucket_bytes_cap = self._bucket_limits[-1]
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.require_backward_grad_sync = self.require_forward_param_sync = True

        parameters, buffers = self._shared(module.named_parameters()), self._shared(module.named_buffers())
        if any(map(is_lazy, parameters.values())):
            raise RuntimeError("the module has lazy parameters; run one batch through it before wrapping it")
        if init_sync:
            with_buffers = broadcast_buffers is not False or forward_sync_buffers is not None
            tensors = parameters | buffers if with_buffers else parameters
            self._check_replicas(tensors)
            broadcast_tensors(list(tensors.values()), self.process_group)
        self.reducer = self._make_reducer()
        self.device = next(iter(parameters.values())).device

    def _shared(self, named: Iterator[tuple[str, Any]]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in named if name not in self.parameters_to_ignore}

    def _check_replicas(self, tensors: dict[str, Tensor]) -> None:
        group, title = self.process_group, "DistributedDataParallel's comparison of models"
        mine = list(itertools.starmap(_describe, tensors.items()))
        first, *others = group._perform(title, group._channel.share(title, mine))
        for rank, theirs in zip(group._ranks[1:], others):
            for one, other in itertools.zip_longest(first, theirs, fillvalue=("nothing", "more")):
                if one[1] != other[1]:
                    raise DistBackendError(
                        f"DistributedDataParallel needs one model on all ranks, but rank {group._ranks[0]} "
                        f"has {' '.join(one)} where rank {rank} has {' '.join(other)}"
                    )

    def _make_reducer(self) -> Reducer:
        parameters = self._shared(self.module.named_parameters())
        trained = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
        if not trained:
            raise RuntimeError("DistributedDataParallel needs a module with a parameter that requires grad")
        allow_unused = self.find_unused_parameters or self.static_graph
        return Reducer(
            trained, self.process_group, self._bucket_limits, allow_unused, self.gradient_as_bucket_view
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        will_reduce = is_grad_enabled() and self.require_backward_grad_sync
        if will_reduce:
            self.reducer.check_finished()
        copies_buffers = self.broadcast_buffers and self.require_forward_param_sync
        if self._join_config.enable:
            Join.notify_join_context(self)
            reducing = begin_step(self, copies_buffers, will_reduce)
            if will_reduce and not self._divide_by_initial_world_size:
                self.reducer.contributors = len(reducing)
        elif copies_buffers:
            broadcast_tensors(list(self._shared(self.module.named_buffers()).values()), self.process_group)
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = will_reduce
        if will_reduce:
            self.reducer.expect_backward()
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward passes in this scope only accumulate. The next ordinary pass averages them."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def register_comm_hook(self, state: Any, hook: Callable[[Any, GradBucket], Any]) -> None:
        """Replaces the averaging by `hook(state, bucket)`, which returns a future of the flat gradients."""
        if not callable(hook):
            raise TypeError(f"a communication hook must be callable, but got {hook!r}")
        if self.reducer.hook is not None:
            raise RuntimeError("DistributedDataParallel takes only one communication hook")
        self.reducer.hook = lambda bucket: hook(state, bucket)

    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Join:
        """A scope in which ranks may take different numbers of steps. All end with the last one's weights."""
        return Join(
            [self],
            enable,
            throw_on_early_termination,
            divide_by_initial_world_size=divide_by_initial_world_size,
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """What `Join` runs on a rank that is out of inputs."""
        self._divide_by_initial_world_size = kwargs.get("divide_by_initial_world_size", True)
        return Shadow(self)

    @property
    def join_device(self) -> device:
        return self.device

    @property
    def join_process_group(self) -> Group:
        return self.process_group

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        group = self.process_group
        facts = {"module_name": type(self.module).__name__, "rank": group.rank(), "world_size": group.size()}
        return facts | {"backend_name": group.name(), "num_parameter_tensors": len(self.reducer.names)}

    def _set_static_graph(self) -> None:
        self.static_graph = self.reducer.allow_unused = True

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, names: Sequence[str]) -> None:
        module._ddp_params_and_buffers_to_ignore = names

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not GroupMember.WORLD:
            raise RuntimeError("only a wrapper on the default process group can be pickled; save its .module")
        return {key: value for key, value in vars(self).items() if key not in ("process_group", "reducer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = resolve(None)
        vars(self).pop("_join_config", None)  # a copy is in no Join
        vars(self).setdefault("_bucket_limits", [self.bucket_bytes_cap])  # PyTorch's pickles lack it
        self.reducer = self._make_reducer()
