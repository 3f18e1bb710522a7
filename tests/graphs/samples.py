"""The ops' samples as models, at their own sizes and at larger ones."""

import penlight
from tests.ops.harness import Arguments, mapped, tensors
from tests.ops.table import Call, Data


def as_model(entry, sample):
    template = Arguments(sample, "float32")

    def model(*inputs):
        given = iter(inputs)
        parts = template.args, template.kwargs
        args, kwargs = mapped(lambda leaf: next(given) if penlight.is_tensor(leaf) else leaf, parts)
        return entry.op(*args, **kwargs)

    return model


def usable(entry, count):
    """Each sample, with its inputs and results."""
    is_uninitialised = "empty" in entry.name or entry.name.endswith((".new", "resize_", "resize_as_"))
    if entry.random or is_uninitialised or "float32" not in entry.dtypes:
        return
    for sample in entry.calls[:count]:
        inputs = Arguments(sample, "float32").tensors()
        results = tensors(as_model(entry, sample)(*(x.clone() for x in inputs)))
        if inputs and results:
            yield sample, inputs, results


def at_other_sizes(model, sample, inputs):
    """Inputs in which each size in turn has grown, with the model's results, where it has any."""
    for size in sorted({size for x in inputs for size in x.shape}):

        def grow(leaf, size=size):
            if type(leaf) is not Data:
                return leaf
            return Data(tuple(old + 3 * (old == size) for old in leaf.shape), leaf.low, leaf.high, False)

        others = Arguments(Call(mapped(grow, sample.args), mapped(grow, sample.kwargs)), "float32").tensors()
        try:
            yield others, model(*(x.clone() for x in others))
        except (RuntimeError, IndexError, ValueError, AssertionError):
            continue
