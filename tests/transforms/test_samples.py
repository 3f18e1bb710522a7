"""vmap and forward mode for every op, driven by the entries in tests/ops/samples/."""

import penlight
from penlight._dispatch.registry import OPS
from penlight._transforms import batching_rules
from penlight.func import jvp, vmap
from tests.ops import harness
from tests.ops.harness import Arguments, assert_close, gradients, noise_like, tensors, weighted_sum
from tests.ops.test_ops import STEP, cases, for_entries, is_differentiable

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
UNMAPPABLE = ("allclose", "equal")  # their results are Python values


def as_function(entry, arguments, chosen):
    """The op's tensor results, as a function of the tensors `chosen`."""

    def function(*values):
        given = {id(old): new for old, new in zip(chosen, values)}
        swap = lambda value: given.get(id(value), value)  # noqa: E731
        args, kwargs = harness.mapped(swap, [arguments.args, arguments.kwargs])
        if entry.writes:
            args, kwargs = harness.mapped(lambda x: x.clone() if penlight.is_tensor(x) else x, [args, kwargs])
        return tensors(entry.op(*args, **kwargs))

    return function


def slices_of(tensor):
    """Slices that differ, and that each suit the op as the sample does."""
    other = tensor * 0.875 if tensor.is_floating_point() or tensor.is_complex() else tensor
    return penlight.stack([tensor, other]).detach()


def choices(arguments, entry):
    """All the tensors mapped, then each alone. A write needs its target mapped."""
    every = arguments.tensors()
    if entry.name in RECURRENT:  # the batch sizes of packed sequences are not data
        every = [each for each in every if each.is_floating_point()]
    return [every] * bool(every) + [[each] for each in every if len(every) > 1 and not entry.writes]


def looped(function, batches):
    return [penlight.stack(each) for each in zip(*(function(*row) for row in zip(*batches)))]


def is_plain(entry):
    return not entry.random and entry.layouts and entry.name not in UNMAPPABLE


@for_entries(is_plain)
def test_vmap_equals_a_loop(entry):
    for sample, dtype in cases(entry, {entry.dtypes[0], "complex128"}):
        arguments = Arguments(sample, dtype)
        for chosen in choices(arguments, entry):
            function, batches = as_function(entry, arguments, chosen), list(map(slices_of, chosen))
            expected = looped(function, batches)
            found = vmap(function, -1)(*(harness.dense(batch.movedim(0, -1)) for batch in batches))
            assert [each.dtype for each in found] == [each.dtype for each in expected]
            assert_close(found, expected, dtype, entry.tolerance)


@for_entries(lambda entry: is_plain(entry) and is_differentiable(entry))
def test_gradients_inside_and_outside_vmap_equal_a_loops(entry):
    for sample, dtype in cases(entry, {"float64"}):
        arguments = Arguments(sample, dtype, grad=True)
        if not arguments.inputs:
            continue
        first, *others = arguments.inputs
        function, batch = as_function(entry, arguments, [first]), slices_of(first).requires_grad_()

        def own_gradients(x, function=function, others=others):
            return list(gradients(weighted_sum(function(x)), [x, *others]))

        assert_close(vmap(own_gradients)(batch), looped(own_gradients, [batch]), dtype, entry.tolerance)
        found, expected = (
            gradients(weighted_sum(results), [batch, *others])
            for results in (vmap(function)(batch), looped(function, [batch]))
        )
        assert_close(found, expected, dtype, entry.tolerance)


@for_entries(lambda entry: is_plain(entry) and is_differentiable(entry))
def test_jvp_equals_central_differences(entry):
    for sample, dtype in cases(entry, {"float64", "complex128"}):
        arguments = Arguments(sample, dtype, grad=True)
        live = [at for at, out in enumerate(tensors(arguments.to(entry.op))) if out.requires_grad]
        if not (arguments.inputs and live):
            continue
        whole, primals = (
            as_function(entry, arguments, arguments.inputs),
            [x.detach() for x in arguments.inputs],
        )

        def function(*values, whole=whole, live=live):
            return [out for at, out in enumerate(whole(*values)) if at in live]

        directions = [noise_like(x, at) for at, x in enumerate(primals)]
        values, found = jvp(function, tuple(primals), tuple(directions))
        above, below = (
            function(*(x + step * v for x, v in zip(primals, directions))) for step in (STEP, -STEP)
        )
        assert_close(values, function(*primals), dtype, entry.tolerance)
        finite = [value.isfinite() for value in values]
        expected = [((high - low) / (2 * STEP)).where(ok, 0) for high, low, ok in zip(above, below, finite)]
        assert_close(
            [each.where(ok, 0) for each, ok in zip(found, finite)], expected, dtype, 1e4 * entry.tolerance
        )


def test_nearly_every_primitive_has_a_batching_rule():
    primitives = [op for op in OPS.values() if op.is_primitive]
    lacking = [op.__name__ for op in primitives if batching_rules.rule_of(op) is batching_rules.no_rule]
    assert len(lacking) < len(primitives) / 20, lacking
