import inspect
import itertools
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import penlight as torch
from penlight._dispatch.definitions import composite
from penlight._dispatch.registry import OPS
from penlight.overrides import TorchFunctionMode


def test_arguments_are_normalised():
    x = torch.arange(6)
    for shape in [(2, 3), ((2, 3),), ([np.int64(2), torch.tensor(3)],), (torch.Size([2, -1]),)]:
        assert x.view(*shape).shape == (2, 3)
    assert x.view(2, 3).sum(axis=1, keepdims=True).tolist() == [[3], [12]]
    assert (np.float32(2) * x + np.arange(6)).tolist() == [0, 3, 6, 9, 12, 15]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: torch.add(x),
        lambda x: torch.add(x, "1"),
        lambda x: torch.add(x, x, 1, 2),
        lambda x: torch.add(x, x, beta=1),
        lambda x: torch.add(x, x, other=x),
        lambda x: x.unsqueeze(0.5),
        lambda x: x + None,
        lambda x: torch.cat([x, 1]),
        lambda x: x.add_(1, out=x),
        lambda x: torch.add(x, x, out=[1]),
    ],
)
def test_bad_arguments_are_type_errors(mistake):
    with pytest.raises(TypeError):
        mistake(torch.ones(2))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (torch.ones(1, dtype=torch.uint8), torch.ones(1, dtype=torch.int8), torch.int16),
        (torch.ones(1, dtype=torch.int64), torch.ones(1, dtype=torch.float16), torch.float16),
        (torch.ones(1, dtype=torch.float16), torch.ones(1, dtype=torch.bfloat16), torch.float32),
        (torch.ones(1, dtype=torch.float16), torch.ones((), dtype=torch.float64), torch.float16),
        (torch.ones(1, dtype=torch.int8), torch.ones((), dtype=torch.float64), torch.float64),
        (torch.ones(1, dtype=torch.int8), 1000, torch.int8),
        (torch.ones(1, dtype=torch.bool), 1, torch.int64),
        (torch.ones(1, dtype=torch.int32), 1.5, torch.float32),
        (torch.ones(1, dtype=torch.float64), 1j, torch.complex128),
    ],
)
def test_promotion(left, right, expected):
    assert (left * right).dtype == (right * left).dtype == expected


def test_half_conversions_round_to_nearest_even():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(torch.from_numpy(every).double().numpy(), every.astype(np.float64))
    ordered = np.sort(every[np.isfinite(every)]).astype(np.float32)
    values = np.concatenate(
        [ordered, (ordered[1:] + ordered[:-1]) / 2, np.float32([65519, 65520, 1e9, 1e-9])]
    )
    for tensor in (torch.from_numpy(values), torch.from_numpy(values).double()):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(tensor.half().numpy(), values.astype(np.float16))
    assert torch.tensor([257.0, 259.0, 258.0, 3.4e38]).bfloat16().tolist() == [256, 260, 258, float("inf")]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64, np.complex128])
def test_copies_between_any_two_orders(dtype):
    values = np.random.default_rng(0).integers(0, 100, (37, 3, 131)).astype(dtype)
    for source, target in itertools.product(itertools.permutations(range(3)), repeat=2):
        out = torch.from_numpy(
            np.zeros_like(values.transpose(target), order="C").transpose(np.argsort(target))
        )
        out.copy_(torch.from_numpy(values.transpose(source).copy().transpose(np.argsort(source))))
        np.testing.assert_array_equal(out.numpy(), values)


def test_view_succeeds_exactly_when_no_copy_is_needed():
    rng = np.random.default_rng(0)
    for _ in range(500):
        array = np.arange(144).reshape(2, 6, 1, 12).transpose(rng.permutation(4))
        array = array[tuple(slice(None, None, step) for step in rng.choice([1, 1, 2], 4))]
        shape, rest = [], array.size
        while rest > 1:
            shape.append(int(rng.choice([size for size in range(1, rest + 1) if rest % size == 0])))
            rest //= shape[-1]
        if np.shares_memory(array.reshape(shape), array):
            assert torch.from_numpy(array).view(shape).tolist() == array.reshape(shape).tolist()
        else:
            with pytest.raises(RuntimeError, match="reshape"):
                torch.from_numpy(array).view(shape)


def test_results_keep_the_operands_order_of_dimensions():
    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    for result in (image + 1, torch.ones(3, 1, 1) * image, image.double(), image[:, :2].neg(), image > 0):
        assert result.is_contiguous(memory_format=torch.channels_last)
    assert (torch.ones(2, 3, 4, 5) + image).is_contiguous()


def test_overlapping_writes_read_the_old_values():
    x = torch.arange(100_000.0)
    x[1:] += x[:-1]
    assert x[1:].tolist() == list(range(1, 199_999, 2))
    array = np.arange(9.0).reshape(3, 3)
    expected = array + array.T
    torch.add(torch.from_numpy(array), torch.from_numpy(array.T), out=torch.from_numpy(array))
    np.testing.assert_array_equal(array, expected)


def test_a_target_that_overlaps_itself_is_refused():
    x = torch.arange(8.0)
    for target in (x[:1].expand(3), x.unfold(0, 3, 1), x.as_strided((3, 2), (2, 2))):
        with pytest.raises(RuntimeError, match="share one element"):
            target.add_(1)
    assert x.tolist() == list(range(8))
    x.as_strided((3, 2), (2, 3)).zero_()  # interleaved, but each element once
    assert x.tolist() == [0, 1, 0, 0, 0, 0, 6, 0]


def test_out_is_resized_and_cast_but_never_narrowed():
    out = torch.empty(0, dtype=torch.float64)
    assert torch.add(torch.ones(2), 1, out=out) is out
    assert out.tolist() == [2, 2]
    whole = torch.zeros(2, dtype=torch.int64)
    for mistake in (
        lambda: torch.add(out, 1, out=whole),
        lambda: whole.add_(0.5),
        lambda: whole.add_(whole[:, None]),
    ):
        with pytest.raises(RuntimeError):
            mistake()
    assert whole.tolist() == [0, 0]


def test_read_only_memory_is_copied_at_the_first_write():
    content = bytes(4)
    tensor = torch.from_numpy(np.frombuffer(content, np.uint8))
    part = tensor[2:]
    tensor += 1
    assert (part.tolist(), content) == ([1, 1], bytes(4))


def test_resizing_while_another_thread_computes_never_crashes():
    x, stop = torch.ones(1 << 20), threading.Event()

    def churn():
        while not stop.is_set():
            x.untyped_storage().resize_(0).resize_(4 << 20)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(50):
            try:
                assert (x * 0 + x).shape == x.shape
            except RuntimeError as error:
                assert "storage" in str(error)
    finally:
        stop.set()
        thread.join()


def test_subclasses_survive_ops_and_gradients():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2, 2, requires_grad=True)
    results = [
        (tagged := x.as_subclass(Tagged)) * 2,
        1 + tagged,
        tagged[0],
        *tagged.max(0),
        torch.cat([x, tagged]),
    ]
    assert {type(result) for result in results} == {Tagged}
    results[0].sum().backward()
    assert (type(x.grad), x.grad.tolist()) == (torch.Tensor, [[2, 2], [2, 2]])
    assert type(Tagged([1.0])) is Tagged


def test_other_objects_and_modes_can_take_over_calls():
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func, types

    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return func(*args, **kwargs)

    x, calls = torch.ones(2), []
    assert torch.add(x, Duck()) == (torch.add, (Duck,))
    with Log():
        result = (x + 1).reshape(1, 2)
    assert (calls, result.tolist()) == (["add", "reshape"], [[2, 2]])


def test_ops_act_like_functions():
    class Holder:
        activation = torch.neg

    assert Holder().activation(torch.ones(1)).item() == -1
    assert str(inspect.signature(torch.add)) == "(input, other, *, alpha=1)"
    for op in (torch.add, torch.Tensor.add_, torch.nn.functional.relu):
        assert pickle.loads(pickle.dumps(op)) is op


def test_stubs_are_up_to_date():
    subprocess.run([sys.executable, Path(__file__).parents[2] / "tools" / "stubs.py", "--check"], check=True)


def test_a_first_training_step_needs_no_numpy():
    program = """
import sys, penlight as torch
nn = torch.nn
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
optimizer = torch.optim.Adam(model.parameters())
torch.nn.functional.cross_entropy(model(torch.randn(4, 1, 8, 8)), torch.tensor([0, 1, 0, 1])).backward()
optimizer.step()
assert "numpy" not in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_daemon_thread_in_a_kernel_does_not_crash_the_exit():
    program = """
import threading, time, penlight as torch
def spin(x=torch.ones(1 << 20, requires_grad=True)):
    while True:
        (x * x).sum().backward()
threading.Thread(target=spin, daemon=True).start()
time.sleep(0.1)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_python_types_stand_for_dtypes():
    made = torch.zeros(1, dtype=int), torch.ones(1).to(float), torch.ones(1).sum(dtype=complex)
    assert [tensor.dtype for tensor in made] == [torch.int64, torch.float64, torch.complex128]
    with pytest.raises(TypeError):
        torch.zeros(1, dtype=str)


def test_older_and_numpy_spellings():
    x, eye = torch.full((2, 2), 3.0), torch.eye(2)
    assert x.clone().add_(-2, eye).equal(x - 2 * eye)
    assert x.addcmul(2, eye, x).equal(x + 2 * eye * x)
    assert torch.addmm(5, x, 2, eye, x).equal(7 * x)
    assert torch.add(x1=x, x2=eye).equal(x + eye)
    with pytest.raises(TypeError):
        x.add(2, 3, eye)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "Adadelta"])
def test_a_mode_sees_an_optimizer_write(name):
    watched, plain = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
    watched.grad = plain.grad = torch.arange(3.0)
    written = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            written.extend(args[:1] if func.__name__ == "copy_" else ())
            return func(*args, **(kwargs or {}))

    with Watch():
        getattr(torch.optim, name)([watched], lr=0.5).step()
    getattr(torch.optim, name)([plain], lr=0.5).step()
    assert any(each is watched for each in written)
    torch.testing.assert_close(watched, plain)


def test_two_ops_cannot_have_one_name():
    def det(input: torch.Tensor) -> torch.Tensor:
        return input

    before = dict(OPS)
    with pytest.raises(RuntimeError, match="unique_name"):
        composite("")(det)
    assert before == OPS and OPS["det"] is torch.det and OPS["linalg_det"] is torch.linalg.det
