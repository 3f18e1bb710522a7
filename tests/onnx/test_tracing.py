"""Sizes stay dynamic, writes are followed, and what the graph cannot hold is named with its line."""

import copy
import math
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from penlight.export import Dim
from penlight.nn import functional as F
from penlight.onnx import OnnxExporterError
from penlight.onnx.errors import OnnxExporterWarning, UnsupportedOperatorError
from tests.onnx.runtime import assert_agree, check, export, run, session

TABLE = torch.arange(240.0).view(40, 6)
AXES = ({0: Dim("batch"), 1: Dim("length")},)


def check_sizes(function, **options):
    return check(function, *((torch.randn(*sizes, 6),) for sizes in ((2, 5), (1, 3), (4, 12))), **options)


SIZES = {
    "heads": lambda x: x.view(x.size(0), -1, 2, 3).transpose(1, 2).reshape(x.shape[0] * 2, x.shape[1], 3),
    "size_objects": lambda x: x.view(x.shape[:-1] + torch.Size([3, 2])).view(torch.Size([x.size(0), -1])),
    "flatten": lambda x: x.flatten(0, 1).unflatten(0, (-1, x.size(1))).flatten(),
    "expand": lambda x: torch.cat([TABLE[:1].expand(x.size(0), -1, -1), x], 1).repeat(2, x.size(0), 1),
    "positions": lambda x: x + TABLE[: x.size(1)] + TABLE[torch.arange(x.size(1))] + TABLE[-x.size(1) :],
    "steps": lambda x: (x[:, 1::2, ::4], x[..., :-1:3, None], x[-1, x.size(1) // 2 :], x[:, x.size(1) - 1]),
    "slice_sizes": lambda x: [torch.ones(part.shape) for part in (x[:, 2:-1:3], x[1:], x[:, 4:7], x[:, -4:])],
    "unsigned_bound": lambda x: torch.ones_like(x[:, : x.size(1) - 5]),
    "factories": lambda x: (
        x.new_zeros(x.shape[:2]),
        torch.full((x.size(1), 2), x.size(0)),
        torch.eye(x.size(1)),
    ),
    "ranges": lambda x: (
        torch.arange(x.size(1), 0, -2),
        torch.arange(0, x.size(1), 0.7),
        torch.linspace(-1, 1, x.size(0)),
    ),
    "masks": lambda x: (x @ x.mT).masked_fill(torch.ones(x.size(1), x.size(1), dtype=bool).triu(1), -9),
    "floats": lambda x: x / x.size(1) ** 0.5 + x.numel() / 7 - (x.size(0) - 3) // 2 + (1 - x.size(1)) % 4,
    "rounding": lambda x: x[:, : math.ceil(x.size(1) / 2)] * round(x.size(1) * 0.3) + abs(3 - x.size(0)),
    "to_a_multiple": lambda x: F.pad(x, (0, 0, 0, -x.size(1) % 4)).view(x.size(0), -1, 4, 6),
    "as_data": lambda x: torch.tensor([[x.size(0), 2], [3, x.size(1)]]) * torch.as_tensor(x.shape[1]),
    "like": lambda x: F.interpolate(x[None, :, ::2], size=x.shape[1:], mode="bilinear") + x,
    "global_pool": lambda x: F.max_pool1d(x.mT, x.size(1)) + F.avg_pool1d(x.mT, x.size(1)),
    "split": lambda x: (*torch.cat([x, -x]).chunk(2), *x.split([1, x.size(1) - 1], 1), *x.unbind(2)),
    "roll": lambda x: x.roll((2, -1), (1, 0)).flip(1).cumsum(1),
    "top": lambda x: (*x.topk(x.size(1) // 2, 1), *x.sort(0, descending=True), *x.max(1)),
    "last_token": lambda x: x[torch.arange(x.size(0)), x[..., 0].argmax(1)],
    "apart": lambda x: x[[0, -1], :, [2, 3]],
    "statistics": lambda x: (x.var(1), F.normalize(x, dim=1), F.layer_norm(x, x.shape[1:]), x.mean()),
    "einsum": lambda x: torch.einsum("bid,bjd->bij", x, x) + torch.einsum("...id,...jd", x, x),
    "windows": lambda x: x.unfold(1, 2, 2).sum(-1).repeat_interleave(2, 1),
    "by_data": lambda x: (x[x > 0], x[x[..., 0] > 0].view(-1, 3), x.gt(1).nonzero(), x[x > 0].numel() + x),
    "bound_by_data": lambda x: (x[:, : (x[0, :, 0] > 0).sum()] * 2, torch.arange((x > 1).sum())),
    "numpy": lambda x: x / np.sqrt(x.size(1)),
    "distances": lambda x: (F.cosine_similarity(x[:, :, None], x[:, None], -1), torch.cdist(x, x + 1)),
    "along": lambda x: (x.take_along_dim(x.argsort(1), 1).diff(dim=1), x[..., 0].diag_embed(1)),
    "copies": lambda x: copy.deepcopy(x) + x.data + x.detach().double().to(x) + x.type_as(TABLE),
    "length": lambda x: x.view(len(x), -1) / math.sqrt(len(x[0])) * math.pow(len(x), 2),
    "extremes": lambda x: (
        x.topk(min(4, x.size(1)), 1).values * max(size / 7 for size in x.shape),
        x[:, max(0, x.size(1) - 4) :] * min(x.shape),
        x[x > 1].topk(min(3, len(x[x > 1]))).values,
    ),
    "sym": lambda x: x[:, : torch.sym_int(x.size(1) * 0.7)] * torch.sym_max(torch.sym_float(len(x)), 3),
    "bits": lambda x: x * (x.size(1) >> 1) + (x.size(1) & 3) - (x.size(0) << 2),
    "size_as_choice": lambda x: torch.where(x > 0, x.argsort(1), x.size(1)),
    "legacy": lambda x: torch.FloatTensor(x.size()).fill_(2) * x + torch.Tensor(x.size(1), 1).zero_(),
    "strips": lambda x: F.avg_pool2d(x, (x.size(1), 1)) + F.max_pool2d(x, (x.size(1), 1)),
    "bags": lambda x: [F.embedding_bag(x.argmax(2), TABLE, mode=mode) for mode in ("mean", "max")],
    "groups": lambda x: [x.scatter_reduce(1, x.argsort(1) // 2, x, way) for way in ("mean", "amax")],
    "distribution": lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
}


@pytest.mark.parametrize("name", SIZES)
def test_dynamic_sizes(name):
    torch.Tensor(1)  # an earlier use must not hide the constructor from the exporter
    check_sizes(SIZES[name])


def test_size_arithmetic_at_random():
    rng = random.Random(0)

    def formula(depth):
        if not depth:
            return rng.choice(["b", "n", "n", "1", "2", "3", "7"])
        left, sign = formula(depth - 1), rng.choice(["+", "-", "*", "//", "%"])
        right = rng.choice(["b", "n", "2", "-3", "(b*n+1)"]) if sign in "//%" else formula(depth - 1)
        return f"({left} {sign} {right})"

    sources = [formula(3) for _ in range(60)]

    def model(x):
        sizes = [eval(source, {"b": x.size(0), "n": x.size(1)}) for source in sources]
        parts = [x[:, start:stop:2] for start, stop in zip(sizes[:10], sizes[10:])]
        return torch.tensor(sizes), torch.tensor([part.size(1) for part in parts]), *parts

    check_sizes(model)


def through_views(x):
    y = x.clone()
    row, flat = y[:, 0], y.view(-1)
    before = row * 1
    y.transpose(0, 2)[1::2].mul_(3)
    row.add_(y[:, -1])
    flat.relu_()
    return before, row, flat, y


def assignments(x):
    y = torch.zeros(x.size(0), x.size(1) + 1, 6)
    y[:, 1:, 0::2] = x[..., :3].sin()
    y[0] = 2
    y[y > 0.9] = -1
    y[:, [0, 2], [1, 3]] = x[:, 0, :2]
    y[x[:, 0, 0] > 0] *= 2
    y[:, 1:] += y[:, :-1].clone()
    y[-1, -1, -1] = x.size(1)
    return y


def into_a_constant(x):
    total = torch.zeros(3, 6)
    first, empty = total[0], total + x[0, 0]
    total[1] = 5
    for row in range(2):
        total[row] += x.sum((0, 1))
    return empty, first, total


def into_the_input(x):
    x.data.sub_(1)
    F.leaky_relu(x[:, 1], inplace=True)
    x.unsqueeze_(0).transpose_(1, 2)
    return x


def into_a_legacy_tensor(x):
    return torch.FloatTensor(6).zero_().add_(x.sum((0, 1))).scatter_(0, torch.tensor([1]), 9.0)


def with_out(x):
    y, grown = torch.empty_like(x), torch.empty(0)
    torch.add(x, 1, out=y)
    torch.cat([x, y], out=grown)
    y[0].fill_(x.mean())
    return y.index_put_((torch.tensor([0, 0]),), x[0], accumulate=True), grown


def only_checks(x):
    assert x.size(1) <= 40, f"too long: {x.size(1)}"
    if len(x) > 100 or x.isnan().any():
        raise ValueError(x.shape)
    return x * TABLE.sum().item() if x.size(0) > 0 and isinstance(x.size(1), int) else x


@pytest.mark.parametrize(
    "function", [through_views, assignments, into_a_constant, into_a_legacy_tensor, with_out, only_checks]
)
@pytest.mark.parametrize("opset", [16, 20])
def test_programs(function, opset):
    check_sizes(function, opset_version=opset)


def test_a_write_to_the_input_leaves_the_example_alone():
    example, other = torch.randn(2, 5, 6), torch.randn(3, 4, 6)
    before = example.clone()
    loaded = session(export(into_the_input, (example,), dynamic_shapes=AXES).model_proto)
    assert torch.equal(example, before)
    assert_agree(run(loaded, [other]), into_the_input(other.clone()))


def swallowed(x):
    try:
        return x * float(x.sum())
    except RuntimeError:
        return x


def stale(x):
    plain = torch.FloatTensor(1).zero_()
    plain += x.sum()
    return x * plain.item()


def on_a_thread(x):
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: x.add_(1))
    return x


def kept_from_a_check(x):
    if (total := x.sum().item()) > 1e9:
        raise ValueError
    return x * total


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.max().item(),
        lambda x: x * torch.Tensor.item(x.sum()),
        lambda x: x * sum(x[0, 0].tolist()),
        stale,
        kept_from_a_check,
    ],
)
def test_a_number_that_is_read_from_a_tensor_stays_in_the_graph(function):
    check_sizes(function)


def test_what_a_size_assumes_of_values_is_checked():
    def model(x, step):
        return torch.ones(torch.arange(0, x.size(0), step.item()).shape)

    loaded = session(export(model, (torch.ones(6), torch.tensor(2))).model_proto)
    assert_agree(run(loaded, [torch.ones(6), torch.tensor(4)]), torch.ones(2))
    with pytest.raises(Exception, match="exported only for"):
        run(loaded, [torch.ones(6), torch.tensor(-9)])


def test_a_size_that_is_read_through_the_class_stays_dynamic():
    check_sizes(lambda x: x * torch.Tensor.size(x, 0) + sum(map(torch.Tensor.numel, [x, x[0]])))


def test_the_bits_of_a_size():
    check_sizes(lambda x: x * (x.size(1) | 1) + (3 ^ x.size(1)) * ~x.size(0))
    shifted = torch.jit.trace(lambda x: x * (1 << x.size(0)) + (99 >> x.size(0)), torch.ones(2))
    assert shifted(torch.ones(2)).tolist() == [28, 28]
    with pytest.raises(RuntimeError, match="exported only for"):
        shifted(torch.ones(3))


REFUSED = [
    (lambda x: x if x.sum() > 0 else -x, r"bool\(\)"),
    (lambda x: x * float(x[0, 0, 0]), r"float\(\)"),
    (lambda x: x[: int(x.argmax())], r"int\(\)"),
    (lambda x: torch.tensor(x.tolist()), "dynamic size batch"),
    (lambda x: torch.from_numpy(x.numpy()), r"numpy\(\)"),
    (lambda x: x if torch.equal(x, -x) else -x, r"bool\(\)"),
    (lambda x: x if x[x > 0].numel() else -x, "control flow depends on the inputs' values"),
    (lambda x: x.view(int(x.size(0)), -1), "dynamic size batch"),
    (lambda x: x * x[1].storage_offset(), "dynamic size batch"),
    (lambda x: torch.view_as_complex(x[..., :2].clone()), "complex64"),
    (lambda x: sum(x[:, at] for at in range(x.size(1))), "dynamic size length"),
    (lambda x: torch.stack([row * 2 for row in x]), "dynamic size batch"),
    (lambda x: x / math.log(x.size(1) * 2), r"dynamic size 2\*length"),
    (lambda x: x * x.stride(0), "dynamic size batch"),
    (lambda x: x.split(2, 1), "cannot export split: it needs a fixed number"),
    (lambda x: x.lgamma(), "cannot export lgamma"),
    (lambda x: x.view(torch.int32), "cannot export view"),
    (lambda x: x.as_strided((2,), (1,)), "cannot export as_strided"),
    (lambda x: x + torch.randperm(6), "cannot export randperm"),
    (lambda x: x + torch.randn(6, generator=torch.Generator()), "Generator"),
    (lambda x: x.as_subclass(nn.Parameter) + 1, "made outside the trace"),
    (swallowed, r"float\(\)"),
    (on_a_thread, "another thread"),
]


@pytest.mark.parametrize(("function", "reason"), REFUSED)
def test_refusals_name_the_line(function, reason):
    with pytest.raises(OnnxExporterError, match=reason) as caught:
        export(function, (torch.randn(2, 5, 6),), dynamic_shapes=AXES)
    file, line = str(caught.value).split('"')[1], int(str(caught.value).split("line ")[-1].split(",")[0])
    assert file == __file__
    assert line in {line for _, _, line in function.__code__.co_lines()}


def test_an_op_of_a_later_opset_says_which():
    with pytest.raises(UnsupportedOperatorError, match="opset_version=18"):
        export(lambda x: x & 3, (torch.arange(4),), opset_version=17)


def test_integers_are_clamped_at_opset_11():
    check_sizes(lambda x: (x * 5).long().clamp(-2, x.size(1)).relu().minimum(x.argsort(1)), opset_version=11)


def test_replaced_functions_keep_their_meaning_and_come_back():
    def model(x):
        assert (min(iter([3, 2])), max([], default=7), max("ab", "c", key=len)) == (2, 7, "ab")
        with pytest.raises(TypeError):
            len(x.sum())
        raise KeyError

    before = len, min, max, math.sqrt, torch.sym_int, torch._C.full
    with pytest.raises(KeyError):
        export(model, (torch.randn(2, 5),), dynamic_shapes=AXES)
    assert before == (len, min, max, math.sqrt, torch.sym_int, torch._C.full)


def test_one_label_on_two_axes_of_an_input_does_not_tie_them():
    def model(x):
        return x.flatten() / x.size(1)

    loaded = session(export(model, (torch.ones(3, 3),), dynamic_axes={"x": {0: "?", 1: "?"}}).model_proto)
    assert_agree(run(loaded, [torch.ones(2, 5)]), model(torch.ones(2, 5)))


def test_a_transformers_own_checks_give_no_warning():
    model = nn.Transformer(4, 2, 1, 1, 4, batch_first=True)
    masks = {"tgt_mask": torch.zeros(4, 4), "src_key_padding_mask": torch.zeros(2, 3)}
    axes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 4
    program = export(model, (torch.randn(2, 3, 4), torch.randn(2, 4, 4)), kwargs=masks, dynamic_shapes=axes)
    src, tgt, mask, padding = torch.randn(3, 5, 4), torch.randn(3, 2, 4), torch.randn(2, 2), torch.randn(3, 5)
    expected = model.eval()(src, tgt, tgt_mask=mask, src_key_padding_mask=padding)
    assert_agree(run(session(program.model_proto), [src, tgt, mask, padding]), expected)


def test_a_write_that_is_shared_only_at_size_1_is_refused():
    def model(x, reads_back):
        y = x + 1
        z = y.transpose(0, 1).contiguous().mul_(2)
        return y if reads_back else z

    check(lambda x: model(x, False), (torch.randn(1, 5),), (torch.randn(3, 4),))
    with pytest.raises(OnnxExporterError, match="larger sizes"):
        torch.onnx.export(model, (torch.randn(1, 5), True), dynamic_shapes=(*AXES, None))


def test_a_write_that_is_shared_only_where_a_slice_is_whole():
    def model(x):
        y = x.clone()
        y[:, :4].reshape(-1).add_(1)
        return y

    with pytest.raises(OnnxExporterError, match="larger sizes"):
        torch.onnx.export(model, (torch.randn(2, 4),), dynamic_shapes=AXES)
    with pytest.warns(OnnxExporterWarning):
        loaded = session(torch.onnx.export(model, (torch.randn(2, 6),), dynamic_shapes=AXES).model_proto)
    x = torch.randn(3, 9)
    assert_agree(run(loaded, [x]), model(x))
    with pytest.raises(Exception, match="exported only for sizes"):
        run(loaded, [torch.randn(3, 4)])


@pytest.mark.parametrize(("view", "other"), [(lambda x: x.t(), (1, 6)), (lambda x: x[:, :6], (2, 9))])
def test_a_test_of_contiguity_is_checked_if_it_decides_anything(view, other):
    def dense(x):
        return x if x.is_contiguous() else x.contiguous()

    check(lambda x: dense(view(x)) * 2, (torch.randn(2, 6),), (torch.randn(other),), (torch.randn(3, 4),))
    with pytest.warns(OnnxExporterWarning):
        program = torch.onnx.export(
            lambda x: x * (2 + view(x).is_contiguous()), (torch.randn(2, 6),), dynamic_shapes=AXES
        )
    with pytest.raises(Exception, match="exported only for sizes"):
        run(session(program.model_proto), [torch.randn(other)])


def test_static_sizes_may_be_used_freely():
    check(lambda x: torch.stack([row / math.sqrt(len(x)) for row in x]), (torch.randn(3, 2),))


def test_a_branch_on_a_size_warns_unless_the_limits_settle_it():
    def model(x):
        return x[:, :8] if x.size(1) > 8 else x * 2

    with pytest.warns(OnnxExporterWarning, match=r"(?s)length <= 8.*x\[:, :8\] if"):
        torch.onnx.export(model, (torch.randn(2, 5),), dynamic_shapes=AXES)
    export(model, (torch.randn(2, 5),), dynamic_shapes=({1: Dim("length", max=8)},))
    with pytest.warns(OnnxExporterWarning, match="batch == 1"):
        torch.onnx.export(torch.squeeze, (torch.randn(1, 5),), dynamic_shapes=({0: Dim("batch")},))


def test_a_test_of_sizes_is_harmless_only_if_no_outcome_matters():
    def model(x, wanted):
        tall, long = x.size(0) > 4, x.size(1) > 8
        return -x if tall and long and wanted else x * 2

    export(model, (torch.randn(2, 5), False), dynamic_shapes=(*AXES, None))
    with pytest.warns(OnnxExporterWarning, match="batch <= 4"):
        program = torch.onnx.export(model, (torch.randn(2, 5), True), dynamic_shapes=(*AXES, None))
    loaded, x = session(program.model_proto), torch.randn(6, 9)
    assert_agree(run(loaded, [x[:4]]), model(x[:4], True))
    with pytest.raises(Exception, match="batch <= 4"):
        run(loaded, [x])


def test_a_function_that_offers_itself_to_overrides():
    def halve(x):
        if torch.overrides.has_torch_function((x,)):
            return torch.overrides.handle_torch_function(halve, (x,), x)
        return x / 2

    check_sizes(halve)


def test_auto_becomes_static_where_it_must():
    def model(x):
        return sum(x[:, at] for at in range(x.size(1)))

    loaded = session(export(model, (torch.randn(2, 3),), dynamic_shapes=([Dim.AUTO, Dim.AUTO],)).model_proto)
    assert loaded.get_inputs()[0].shape == ["x_dim0", 3]
    x = torch.randn(5, 3)
    assert_agree(run(loaded, [x]), model(x))
    with pytest.raises(OnnxExporterError, match="x_dim1"):
        export(model, (torch.randn(2, 3),), dynamic_shapes=([Dim.AUTO, Dim.DYNAMIC],))


def test_random_numbers_are_drawn_by_the_graph():
    def model(x):
        return x + torch.randn_like(x), torch.randn(x.shape), F.dropout(x + 1, 0.25)

    before = torch.get_rng_state()
    loaded = session(export(model, (torch.zeros(2),), dynamic_axes={"x": [0]}).model_proto)
    assert torch.equal(torch.get_rng_state(), before)
    first, second, dropped = run(loaded, [torch.zeros(40000)])
    assert (
        first.std(),
        second.std(),
        (first - second).var(),
        (dropped == 0).mean(),
        dropped.mean(),
    ) == pytest.approx((1, 1, 2, 0.25, 1), rel=0.1)


def test_functions_and_what_a_model_keeps():
    kept = []

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            kept.extend([x * 2, x.size(0), torch.onnx.is_in_onnx_export(), torch.compiler.is_exporting()])
            return kept[0]

    example = torch.randn(2, 3)
    program = export(Double.apply, (example,), dynamic_axes={"args_0": [0]})
    assert torch.equal(program(torch.ones(4, 3))[0], torch.full((4, 3), 2.0))
    assert type(kept[0]) is torch.Tensor and torch.equal(kept[0], example * 2)
    with warnings.catch_warnings(action="error"):
        assert torch.ones(kept[1]).tolist() == [1, 1] and list(range(kept[1])) == [0, 1]
    assert torch.Tensor.size is torch._C.TensorBase.size
    assert kept[2:4] == [True, True] and not torch.onnx.is_in_onnx_export()


def test_a_subclass_that_changes_ops_is_refused():
    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs) * 2

    weight = torch.ones(2).as_subclass(Loud)
    with pytest.raises(UnsupportedOperatorError, match="Loud"):
        export(lambda x: x + weight, (torch.ones(2),))


def padded_to_windows(x):
    """As Swin and MobileViT do: only an image that needs it is padded."""
    unused = x.size(0) > 2 and False
    rest = -x.size(1) % 4
    x = F.pad(x, (0, rest), value=1.0) if rest > 0 or unused else x
    return x.mean(1), x.mean()


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(("example", "alike", "other"), [(8, 12, 9), (7, 10, 8)])
def test_a_graph_refuses_the_sizes_at_which_the_model_takes_another_path(example, alike, other, opset):
    with pytest.warns(OnnxExporterWarning, match="fails when it is run at other sizes"):
        arguments = (torch.randn(2, example),)
        program = torch.onnx.export(padded_to_windows, arguments, dynamic_shapes=AXES, opset_version=opset)
    loaded, x = session(program.model_proto), torch.randn(5, alike)
    assert_agree(run(loaded, [x]), padded_to_windows(x))
    with pytest.raises(Exception, match=r"exported only for sizes where .*length"):
        run(loaded, [torch.randn(2, other)])


@pytest.mark.parametrize(
    "test", [lambda n: n == 5, lambda n: n != 6, lambda n: n < 6, lambda n: n / 2 <= 2.5, lambda n: n < 6]
)
def test_each_relation_of_sizes_is_checked(test):
    with pytest.warns(OnnxExporterWarning):
        model, x = (lambda x: x + 1 if test(x.size(1)) else x), torch.randn(2, 5)
        loaded = session(torch.onnx.export(model, (x,), dynamic_shapes=AXES).model_proto)
    assert_agree(run(loaded, [x]), x + 1)
    with pytest.raises(Exception, match="exported only for sizes"):
        run(loaded, [torch.randn(2, 6)])


def test_a_check_fails_before_an_op_that_the_other_sizes_break():
    def model(x):
        x = F.pad(x, (0, 1)) if x.size(1) % 2 else x
        return x.view(x.size(0), x.size(1) // 2, 2) * torch.arange(x.size(1)).view(-1, 2)

    with pytest.warns(OnnxExporterWarning):
        loaded = session(torch.onnx.export(model, (torch.randn(2, 4),), dynamic_shapes=AXES).model_proto)
    x = torch.randn(3, 6)
    assert_agree(run(loaded, [x]), model(x))
    with pytest.raises(Exception, match="exported only for sizes"):
        run(loaded, [torch.randn(3, 5)])


def test_a_test_for_one_row_that_decides_nothing_needs_no_check_with_untied_axes():
    def model(x, mask):
        return x * mask if x.size(1) > 1 and mask.ndim else torch.mul(x, mask)

    inputs = torch.randn(2, 5), torch.randn(2, 5)
    loaded = session(export(model, inputs, dynamic_shapes=[{1: Dim.AUTO}] * 2).model_proto)
    inputs = torch.randn(2, 1), torch.randn(2, 1)
    assert_agree(run(loaded, inputs), model(*inputs))


def test_a_branch_that_only_skips_expanding_to_one_needs_no_check():
    def model(x):
        places = torch.arange(x.size(1)).unsqueeze(0)
        if x.size(0) != places.size(0):
            places = places.expand(x.size(0), -1)
        return x + places.cumsum(1)

    check(model, (torch.randn(2, 5),), (torch.randn(1, 3),), (torch.randn(4, 1),))
    check(model, (torch.randn(1, 5),), (torch.randn(3, 3),), verify=True)
    with pytest.warns(OnnxExporterWarning, match="batch > 1"):
        torch.onnx.export(lambda x: x * 2 if len(x) > 1 else x, (torch.zeros(2, 5),), dynamic_shapes=AXES)


def test_vmap_is_unrolled():
    check(torch.vmap(lambda row: row.sin() * row.sum(), 1, 1), (torch.randn(2, 3),), (torch.randn(2, 3),))


@pytest.mark.parametrize(
    "derivative",
    [
        torch.func.grad(lambda x: x.sin().sum()),
        torch.func.jacfwd(torch.sin),
        lambda x: torch.autograd.functional.jacobian(torch.sin, x),
    ],
)
def test_a_derivative_is_refused(derivative):
    with pytest.raises(NotImplementedError, match="derivative"):
        check(derivative, (torch.randn(3),))
