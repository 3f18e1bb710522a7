"""Programs that define ops, written for either library. Both must give the same."""

import importlib
from itertools import count

_numbers = count()


def module(torch, name):
    return importlib.import_module(f"{torch.__name__}.{name}")


def define(torch, function, schema="(Tensor x) -> Tensor", writes=(), **options):
    name = f"parity::op{next(_numbers)}"
    return torch.library.custom_op(name, function, mutates_args=writes, schema=schema, **options)


def cube(torch):
    op = define(torch, lambda x: torch.from_numpy(x.numpy(force=True) ** 3))
    op.register_fake(torch.empty_like)
    op.register_autograd(
        lambda ctx, grad: 3 * ctx.saved_tensors[0] ** 2 * grad,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
    )
    return op


def scoped(torch, kernel=None, key="CPU", schema="(Tensor x) -> Tensor"):
    library, name = torch.library.Library("parity", "FRAGMENT"), f"op{next(_numbers)}"
    library.define(name + schema)
    if kernel:
        library.impl(name, kernel, key)
    return library, getattr(torch.ops.parity, name).default


def raised(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return next(kind for kind in (ValueError, RuntimeError, Exception) if isinstance(error, kind))


def row(torch):
    return torch.tensor([1.0, 2.0, 3.0])


def case_function_modes_and_subclasses(torch):
    op, seen = cube(torch), []

    class Watch(module(torch, "overrides").TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func is op._opoverload)
            return func(*args, **(kwargs or {}))

    class Mine(torch.Tensor):
        pass

    x, doubling = row(torch), define(torch, lambda x: x * 2)
    with Watch():
        result = op(x)
    return seen, result, type(doubling(x.as_subclass(Mine))).__name__


def case_dispatch_modes_see_one_op(torch):
    op, seen = cube(torch), []

    class Watch(module(torch, "utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func is op._opoverload)
            return func(*args, **kwargs)

    x = row(torch).requires_grad_()
    with Watch():
        result = op(x)
    return seen, result, torch.autograd.grad(result.sum(), x)


def case_a_rule_for_a_mode_lasts_as_long_as_its_library(torch):
    class Watch(module(torch, "utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs)

    (_library, op), x = scoped(torch, lambda x: x + 1), row(torch)
    with torch.library._scoped_library("parity", "FRAGMENT") as other:
        torch.library.register_torch_dispatch(op, Watch, lambda *call: call[3][0] * 10, lib=other)
        with Watch():
            during = op(x)
    with Watch():
        return during, op(x)


def case_wrapper_subclasses(torch):
    class Boxed(torch.Tensor):
        def __new__(cls, inner):
            made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            made.inner = inner
            return made

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return cls(func(args[0].inner))

    return cube(torch)(Boxed(row(torch))).inner


def case_autocast(torch):
    x, found = torch.ones(2, 2), []
    plain, cast = (define(torch, lambda x: x @ x) for _ in range(2))
    cast.register_autocast("cpu", torch.float16)
    library, keyed = scoped(torch, lambda x: x @ x)
    with torch.autocast("cpu"):
        found += [plain(x), cast(x), cast(x.double()), keyed(x)]
        library.impl(keyed, torch.library.fallthrough_kernel, "AutocastCPU")
        found.append(keyed(x))
        library.impl(keyed, lambda x: x.double(), "AutocastCPU")
        found.append(keyed(x))
    return found, cast(x), keyed(x)


def case_backward_ops_are_not_cast(torch):
    x, weight = torch.full((1, 1, 3), 1.001), torch.full((1, 1, 1), 1.001)
    with torch.autocast("cpu"):
        return torch.ops.aten.convolution_backward(
            x, x, weight, [1], [1], [0], [1], False, [0], 1, [True] * 3
        )


def case_the_profiler_names_it(torch):
    op, x = define(torch, lambda x: x.sin()), row(torch)
    with torch.profiler.profile(record_shapes=True) as profile:
        op(x)
    (event,) = (each for each in profile.events() if each.name == op._opoverload.name())
    return event.input_shapes, [
        each.cpu_parent is event for each in profile.events() if each.name == "aten::sin"
    ]


def case_vmap(torch):
    op, x = cube(torch), torch.arange(12.0).view(2, 3, 2)
    pair = define(torch, lambda x, y: (x.sum(0), x @ y), "(Tensor x, Tensor y) -> (Tensor, Tensor)")
    looped = torch.vmap(torch.vmap(op), 1)(x), torch.vmap(pair, (2, None))(x, row(torch))
    tracked = x.clone().requires_grad_()
    slopes = torch.autograd.grad(torch.vmap(op)(tracked).sum(), tracked)
    op.register_vmap(lambda info, dims, x: (op(x) + info.batch_size, dims[0]))
    return looped, slopes, torch.vmap(op, 1)(x)


def case_second_derivatives(torch):
    x = row(torch).requires_grad_()
    (slope,) = torch.autograd.grad(cube(torch)(x).sum(), x, create_graph=True)
    return slope, torch.autograd.grad(slope.sum(), x)


def case_meta(torch):
    x, dynamic = torch.empty(2, 3, device="meta"), define(torch, lambda x: x.nonzero())
    unknown = raised(dynamic, x)
    dynamic.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.ndim).long())
    checked = torch.library.opcheck(dynamic, (row(torch),), test_utils="test_faketensor")
    return cube(torch)(x), unknown, raised(dynamic, x), torch.library.get_ctx(), checked


def case_flops(torch):
    counting, op = module(torch, "utils.flop_counter"), define(torch, lambda x: x @ x)
    formulas = {op._opoverload.overloadpacket: lambda shape, out_shape: 7 * shape[0]}
    with counting.FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        op(torch.ones(3, 3))
    return counter.get_total_flops()


def case_kernels_are_replaced_and_restored(torch):
    (_library, op), x = scoped(torch, lambda x: x + 1), row(torch)
    original = torch.library.get_kernel(op, "CPU")
    with torch.library._scoped_library("parity", "IMPL") as other:
        refusal = raised(other.impl, op, lambda x: x, "CPU", allow_override=False)
        other.impl(op, lambda keys, x: original.call_boxed(keys, x) * 2, "CPU", with_keyset=True)
        during = op(x)
    lookups = [raised(torch.library.get_kernel, op, key) for key in ("CUDA", "Nothing")]
    return during, op(x), refusal, lookups, raised(torch.library.fallthrough_kernel)


def case_a_kernel_for_autograd_passes_the_call_on(torch):
    library, op = scoped(torch, lambda x: x + 1)

    class Step(torch.autograd.Function):
        @staticmethod
        def forward(ctx, keys, x):
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, x)

        @staticmethod
        def backward(ctx, grad):
            return None, grad * 5

    library.impl(op, Step.apply, "AutogradCPU", with_keyset=True)
    x = row(torch).requires_grad_()
    return op(x), torch.autograd.grad(op(x).sum(), x)


def case_a_kernel_is_switched_off(torch):
    op = define(torch, lambda x: x * 2)
    op.register_kernel("cpu", lambda x: x * 3)
    with op.set_kernel_enabled("cpu", False):
        during = op(row(torch))
    return during, op(row(torch)), op._opoverload.tags


def case_in_place_and_out_tags(torch):
    def step(x: torch.Tensor) -> torch.Tensor:
        return x.add_(1)

    def copy(x: torch.Tensor, *, out: torch.Tensor) -> torch.Tensor:
        return out.copy_(x)

    in_place = define(torch, step, None, ["x"], tags=torch.Tag.inplace)
    into = define(torch, copy, None, ["out"], tags=torch.Tag.out)
    x, y = row(torch), torch.zeros(3)
    schemas = [str(op._opoverload._schema).partition("(")[2] for op in (in_place, into)]
    return in_place(x) is x, into(x, out=y) is y, y, in_place(x.to("meta")), schemas


def case_opcheck(torch):
    def passes(op, x=None, checks=("test_schema", "test_autograd_registration", "test_faketensor")):
        found = torch.library.opcheck(
            op, (row(torch) if x is None else x,), test_utils=checks, raise_exception=False
        )
        return [found[name] == "SUCCESS" for name in checks]

    tracked = row(torch).requires_grad_()
    kept = [
        scoped(torch, kernel, "CompositeExplicitAutograd")
        for kernel in (lambda x: x.add_(1) + 1, lambda x: x[:], torch.sin)
    ]
    fakes = (
        None,
        lambda x: x.new_empty(4),
        lambda x: x.double(),
        lambda x: x.new_empty(6)[::2],
        torch.empty_like,
    )
    ops = [define(torch, lambda x: x * 2) for _ in fakes]
    for op, fake in zip(ops[1:], fakes[1:]):
        op.register_fake(fake)
    return (
        [passes(op, checks=["test_schema"]) for _, op in kept],
        passes(kept[2][1], tracked),
        [passes(op) for op in ops],
        [passes(op, tracked, ["test_aot_dispatch_dynamic"]) for op in (ops[-1], cube(torch))],
        passes(torch.ops.aten.sin.default),
        raised(torch.library.opcheck, ops[0], (tracked,)),
        raised(torch.library.opcheck, torch.sin, (tracked,)),
    )


CASES = [name for name in dir() if name.startswith("case_")]
