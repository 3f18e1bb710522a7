"""Ops that programs define."""

import gc
import weakref

import pytest

import penlight as torch
from penlight import Tensor, library
from tests.aten.watchers import Boxed, Log


@pytest.fixture
def square():
    @library.custom_op("mine::square", mutates_args=())
    def op(x: Tensor, by: float = 1.0) -> Tensor:
        return torch.tensor(x.numpy() ** 2 * by)

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.by = inputs[1]

    op.register_autograd(
        lambda ctx, grad: (2 * ctx.by * ctx.saved_tensors[0] * grad, None), setup_context=setup_context
    )
    return op


def test_watchers_see_one_op(square):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    with Log() as log:
        result = square(x)
    result.sum().backward()
    assert log.seen[0] == "mine.square.default" and x.grad.tolist() == [2, 4]
    assert square(Boxed(x.detach())).inner.tolist() == [1, 4]
    square.register_torch_dispatch(Boxed, lambda cls, func, types, args, kwargs: args[0].inner + 1)
    assert square(Boxed(x.detach())).tolist() == [2, 3]


def test_transforms_with_and_without_a_rule(square):
    x, batches = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), []
    assert torch.vmap(square, 1)(x).tolist() == [[1, 9], [4, 16]]
    assert torch.func.jvp(square, (x[0],), (torch.ones(2),))[1].tolist() == [2, 4]

    @square.register_vmap
    def _(info, in_dims, x, by=1.0):
        batches.append(info.batch_size)
        return square(x, by), in_dims[0]

    assert torch.vmap(torch.func.grad(lambda row: square(row, 2.0).sum()))(x).tolist() == [[4, 8], [12, 16]]
    assert batches == [2]


def test_autocast_casts_the_inputs():
    @library.custom_op("mine::twice", mutates_args=())
    def twice(x: Tensor) -> Tensor:
        return x + x

    twice.register_autocast("cpu", torch.bfloat16)
    with torch.autocast("cpu"):
        assert twice(torch.ones(1)).dtype is torch.bfloat16
    assert twice(torch.ones(1)).dtype is torch.float32


def test_tensors_in_a_list_get_gradients():
    @library.custom_op("mine::total", mutates_args=())
    def total(parts: list[Tensor]) -> Tensor:
        return parts[0] + 2 * parts[1]

    total.register_autograd(lambda ctx, grad: [grad, 2 * grad])
    parts = [torch.ones((), requires_grad=True) for _ in range(2)]
    total(parts).backward()
    assert [part.grad.item() for part in parts] == [1, 2]


def test_an_alias_of_an_input_is_refused():
    @library.custom_op("mine::same", mutates_args=())
    def same(x: Tensor) -> Tensor:
        return x[:]

    with pytest.raises(RuntimeError, match="clone"):
        same(torch.ones(2))


def test_a_schema_is_inferred():
    def op(
        x: "torch.Tensor", sizes: list[int], y: Tensor | None = None, *, mode: str = "a"
    ) -> tuple[Tensor, Tensor]: ...

    expected = '(Tensor(a0!) x, SymInt[] sizes, Tensor? y=None, *, str mode="a") -> (Tensor, Tensor)'
    assert library.infer_schema(op, mutates_args={"x"}) == expected
    with pytest.raises(ValueError, match="annotation"):
        library.infer_schema(lambda x: x, mutates_args=())


def test_a_library_has_overloads_and_takes_them_away():
    with library._scoped_library("scoped", "DEF") as lib:
        lib.define("f(Tensor x) -> Tensor")
        lib.define("f.by(Tensor x, int[] by=[2, 3]) -> Tensor")
        lib.impl("f", lambda x: x * x, "CompositeImplicitAutograd")
        lib.impl("f.by", lambda x, by=(2, 3): x * sum(by), "CPU")
        x = torch.tensor(3.0, requires_grad=True)
        assert torch.autograd.grad(torch.ops.scoped.f(x) + torch.ops.scoped.f(x, [1]), x)[0].item() == 7
        with pytest.raises(RuntimeError, match="already"):
            lib.define("f(Tensor x) -> Tensor")
        with pytest.raises(NotImplementedError, match="own op"):
            lib.impl("aten::add.Tensor", print, "CPU")
    assert not hasattr(torch.ops.scoped, "f")


def test_libraries_end_in_any_order(square):
    first, second = (library.Library("mine", "IMPL") for _ in range(2))
    first.impl("square", lambda x, by: x + 1, "CPU")
    second.impl("square", lambda x, by: x + 2, "CPU")
    x, found = torch.tensor(3.0), []
    for each in (first, second):
        each._destroy()
        found.append(square(x).item())
    assert found == [5, 9]


def test_the_profiler_sees_one_op(square):
    with torch.profiler.profile() as profile, Log():
        square(torch.ones(1))
    assert [event.name for event in profile.events()].count("mine::square") == 1


def test_a_replaced_op_is_freed():
    def define():
        return library.custom_op("mine::again", torch.sin, mutates_args=(), schema="(Tensor x) -> Tensor")

    first = weakref.ref(define()._opoverload)
    define()
    gc.collect()
    assert first() is None


def test_forward_mode_needs_a_derivative():
    op = library.custom_op("mine::bare", torch.sin, mutates_args=(), schema="(Tensor x) -> Tensor")
    with pytest.raises(RuntimeError, match="register_autograd"):
        torch.func.jvp(op, (torch.ones(1),), (torch.ones(1),))


def test_opcheck_leaves_the_arguments_and_the_generator_alone():
    @library.custom_op("mine::shake", mutates_args=["x"])
    def shake(x: Tensor) -> None:
        x += 1

    x = torch.zeros(2)
    assert {*library.opcheck(shake, (x,)).values()} == {"SUCCESS"} and x.tolist() == [0, 0]
    state = torch.get_rng_state()
    library.opcheck(torch.ops.aten.rand_like.default, (x,))
    assert torch.get_rng_state().equal(state)


def test_atens_ops_take_rules_and_kernels_for_absent_devices():
    x = torch.ones(2, 2)
    with library._scoped_library("aten", "IMPL") as lib:
        lib.impl("mm", print, "PrivateUse1")
        library.register_torch_dispatch("aten::mm", Log, lambda *call: x, lib=lib)
        with Log():
            assert (x @ x).equal(x)
    with Log():
        assert (x @ x).equal(2 * x)
    assert library.get_kernel("aten::mm", "CPU").call_boxed(None, x, x).equal(2 * x)


def test_what_needs_a_compiler_says_so():
    for function in (library.triton_op, library.wrap_triton):
        with pytest.raises(NotImplementedError, match="compiler"):
            function(print)


@pytest.mark.parametrize(
    "schema",
    ["f", "f(Thing x) -> Tensor", "f(int x=print(1)) -> ()", "f(int x, int x) -> ()", "f(" + "[" * 50_000],
    ids=range(5),
)
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(RuntimeError, match="schema"):
        library.Library("bad", "FRAGMENT").define(schema)


def test_a_kernel_gets_the_types_that_its_schema_declares():
    seen = []
    lib = library.Library("declared", "DEF")
    lib.define("f(Tensor x, int[2] k, int[] shape, float scale, bool flag, Device? place) -> Tensor")
    lib.impl("f", lambda x, *rest: seen.extend(rest) or x.clone(), "CPU")
    x = torch.ones(4)
    torch.ops.declared.f(x, 3, x.shape, 2, 1, "cpu")
    assert seen == [[3, 3], [4], 2.0, True, torch.device("cpu")]
    assert list(map(type, seen)) == [list, list, float, bool, torch.device]
