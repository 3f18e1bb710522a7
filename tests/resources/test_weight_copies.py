"""Prepared forms of weights are small, give way under pressure, and are never stale."""

import ctypes

import pytest

import penlight as torch
from penlight import nn
from tests.resources.processes import needs_the_allocator, on_one_thread

pytestmark = needs_the_allocator

MODELS = {
    "linear": "stack_of_64_megabytes(), torch.ones(16, 1024)",
    "convolution": """torch.nn.Sequential(*(torch.nn.Conv2d(512, 512, 3, padding=1) for _ in range(6))), \
        torch.ones(1, 512, 28, 28)""",
}
for_models = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def test_a_model_that_ran_once_under_a_memory_limit_runs_again():
    on_one_thread("""
        weights, x = [torch.ones(2048, 2048).t() for _ in range(12)], torch.ones(16, 2048)
        torch.nn.functional.linear(x, torch.ones(2048, 2048))
        allow(100)
        for call in range(3):
            for weight in weights:
                assert torch.nn.functional.linear(x, weight)[0, 0] == 2048
    """)


def test_kept_forms_make_way_for_a_tensor():
    size = on_one_thread("""
        weight, x = torch.ones(2048, 2048).t(), torch.ones(16, 2048)
        for _ in range(3): torch.nn.functional.linear(x, weight)
        allow(20)
        print(torch.ones(28 << 20, dtype=torch.uint8).numel())
    """)
    assert int(size) == 28 << 20


def test_no_form_is_made_near_a_quota():
    grown = on_one_thread("""
        weight, x = torch.ones(2048, 2048).t(), torch.ones(16, 2048)
        torch._C.set_quotas(0, int(mb("RssAnon") + 40) << 20)
        before = private_mb()
        for _ in range(3): torch.nn.functional.linear(x, weight)
        print(private_mb() - before)
    """)
    assert float(grown) < 4


@for_models
def test_repeated_inference_does_not_multiply_the_memory_of_weights(model):
    grown = on_one_thread(f"""
        model, x = {model}
        with torch.no_grad():
            model(x)
            before = mb("VmRSS")
            for _ in range(3): model(x)
        print(mb("VmRSS") - before)
    """)
    assert float(grown) < 24


@for_models
def test_a_forked_worker_shares_the_weights(model):
    grown = on_one_thread(f"""
        model, x = {model}
        if os.fork() == 0:
            with torch.inference_mode():
                before = private_mb()
                model(x)
                first = private_mb()
                for _ in range(2): model(x)
            print(private_mb() - before, private_mb() - first, flush=True)
            os._exit(0)
        os.wait()
    """)
    in_all, after_the_first_call = map(float, grown.split())
    assert in_all < 24 and after_the_first_call < 4


@pytest.mark.parametrize(
    "touch", ["layer.to('cpu')", "layer.float()", "torch.cat([layer.weight], out=torch.empty(1))"]
)
def test_the_library_does_not_stop_a_weight_from_being_kept(touch):
    grown = on_one_thread(f"""
        torch.set_grad_enabled(False)
        layer, x = torch.nn.Linear(2048, 2048), torch.ones(16, 2048)
        layer.weight.data = layer.weight.data.t()  # as it was, it would be read in place
        {touch}
        layer(x)
        before = private_mb()
        layer(x)
        print(private_mb() - before)
    """)
    assert float(grown) > 15


@pytest.mark.parametrize("holder", [lambda weight: weight, torch.Tensor.untyped_storage])
def test_a_write_through_an_address_is_seen(holder):
    for layer, x in [
        (nn.Conv2d(64, 64, 3, bias=False), torch.randn(1, 64, 16, 16)),
        (nn.Linear(256, 256, bias=False), torch.randn(8, 256)),
    ]:
        with torch.no_grad():
            assert all(layer(x).any() for _ in range(3))
            address = holder(layer.weight).data_ptr()
            assert all(layer(x).any() for _ in range(3))
            ctypes.memset(address, 0, layer.weight.nbytes)
            assert not layer(x).any()
