import sys
import threading

import pytest

import penlight as torch
from penlight import nn
from penlight.amp import GradScaler, custom_bwd, custom_fwd


def product_type():
    return (torch.ones(2, 2) @ torch.ones(2, 2)).dtype


def test_regions_nest_and_belong_to_a_thread():
    found = []
    with torch.autocast("cpu"):
        found.append(product_type())
        with torch.cpu.amp.autocast(dtype=torch.float16):
            found.append(product_type())
            with torch.autocast("cpu", enabled=False):
                found.append(product_type())
        thread = threading.Thread(target=lambda: found.append(product_type()))
        thread.start()
        thread.join()
        found.append(product_type())
        assert torch.is_autocast_enabled("cpu") and not torch.is_autocast_enabled()
        assert not torch.overrides.has_torch_function([torch.ones(1)])
    assert found == [torch.bfloat16, torch.float16, torch.float32, torch.float32, torch.bfloat16]
    assert product_type() is torch.float32 and not torch.is_autocast_enabled("cpu")


def test_an_op_without_a_policy_runs_no_python():
    x, entered = torch.ones(3), []
    (x * x).relu_()
    with torch.autocast("cpu"):
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
        try:
            (x * x).relu_()
        finally:
            sys.setprofile(None)
    assert entered == []


def test_an_error_in_an_op_leaves_autocast_on():
    with torch.autocast("cpu"):
        for op in (torch.mm, torch.add, torch.chain_matmul):
            with pytest.raises(RuntimeError):
                op(torch.ones(2, 3), torch.ones(4, 5))
        assert product_type() is torch.bfloat16


def test_modes_and_subclasses_see_operands_before_they_are_cast():
    seen = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(args[0].dtype)
            return func(*args, **kwargs)

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(args[0].dtype)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(2, 2).as_subclass(Watched)
    with Watch(), torch.autocast("cpu"):
        product = x @ x
    assert seen == [torch.float32] * 2 and product.dtype is torch.bfloat16


@pytest.mark.parametrize("options", [("cuda",), ("cpu", torch.float32)])
def test_what_cannot_be_cast_warns_and_is_off(options):
    with pytest.warns(UserWarning, match="disabled"), torch.autocast(*options):
        assert product_type() is torch.float32 and not torch.is_autocast_enabled(options[0])


def test_cached_casts_follow_the_weight_and_the_grad_mode():
    layer, x = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    with torch.autocast("cpu"):
        with torch.no_grad():
            layer(x)
        layer(x).backward()
        nn.init.constant_(layer.weight, 3)
        assert layer(x).item() == 3
    assert layer.weight.grad.dtype is torch.float32 and layer.weight.grad.item() == 1


@pytest.mark.parametrize(
    "clear",
    [
        lambda weight: weight.data.copy_(torch.zeros(4, 4)),
        lambda weight: setattr(weight, "data", torch.zeros(4, 4)),
        lambda weight: weight.data[:2].zero_().add_(weight.data[2:].zero_()),
        lambda weight: weight.detach().numpy().fill(0),
        lambda weight: weight.untyped_storage().fill_(0),
    ],
)
def test_weights_changed_behind_autograd_are_cast_again(clear):
    layer, x = nn.Linear(4, 4, bias=False), torch.ones(2, 4)
    layer.weight.data = torch.ones(4, 4)
    with torch.autocast("cpu"):
        assert layer(x).all()
        clear(layer.weight)
        assert not layer(x).any()


@pytest.mark.parametrize(("cast_inputs", "inside"), [(None, torch.bfloat16), (torch.float32, torch.float32)])
def test_custom_functions(cast_inputs, inside):
    seen = []

    class Probe(torch.autograd.Function):
        @staticmethod
        @custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.extend([x.dtype, product_type()])
            return x.clone()

        @staticmethod
        @custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(product_type())
            return grad

    with torch.autocast("cpu"):
        y = Probe.apply(torch.ones((), dtype=torch.bfloat16, requires_grad=True))
    y.backward()
    assert seen == [inside] * 3


def test_the_scaler_skips_overflows_and_adapts():
    weight = torch.zeros((), requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=1), GradScaler("cpu", init_scale=8, growth_interval=2)
    history = []
    for slope in (1, float("inf"), 1, 1, 1):
        optimizer.zero_grad()
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((weight.item(), scaler.get_scale()))
    assert history == [(-1, 8), (-1, 4), (-2, 4), (-3, 8), (-4, 8)]
    resumed = GradScaler("cpu")
    resumed.load_state_dict(scaler.state_dict())
    assert resumed.state_dict() == scaler.state_dict() and resumed.state_dict()["_growth_tracker"] == 1


def test_the_scaler_refuses_calls_out_of_order():
    weight = torch.zeros((), requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=1), GradScaler("cpu")
    with pytest.raises(AssertionError, match="scale"):
        scaler.step(optimizer)
    scaler.scale(weight).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="stepped already"):
        scaler.step(optimizer)
    assert weight.item() == -1


def test_the_cuda_scaler_is_disabled():
    with pytest.warns(UserWarning, match="disabled"):
        scaler = torch.cuda.amp.GradScaler()
    loss = torch.ones(())
    assert scaler.scale(loss) is loss and scaler.state_dict() == {} and scaler.get_scale() == 1


def test_a_scaler_calls_the_methods_that_its_subclass_overrides():
    class Lenient(GradScaler):
        def _unscale_grads_(self, optimizer, inv_scale, found_inf, allow_fp16):
            return super()._unscale_grads_(optimizer, inv_scale, found_inf, True)

        def _maybe_opt_step(self, optimizer, optimizer_state, *args, **kwargs):
            super()._maybe_opt_step(optimizer, optimizer_state, *args, **kwargs)
            return sum(each.item() for each in optimizer_state["found_inf_per_device"].values())

    weight = nn.Parameter(torch.ones(2, dtype=torch.float16))
    optimizer, scaler = torch.optim.SGD([weight], 0.25), Lenient("cpu", 4.0)
    for factor, overflows in ((1, 0), (1e9, 1)):
        optimizer.zero_grad()
        scaler.scale(weight.float().sum() * factor).backward()
        assert scaler.step(optimizer) == overflows
        assert scaler._found_inf_per_device(optimizer) == {torch.device("cpu"): overflows}
        scaler.update()
        assert weight.tolist() == [0.75, 0.75]
    assert scaler._get_scale_async() == 2
