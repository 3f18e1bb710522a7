"""Settings and marks that libraries for inference touch."""

import pytest

import penlight as torch


def test_compiler_settings_are_kept_and_patched():
    import penlight._inductor.config as inductor

    config = torch._dynamo.config
    limit = config.cache_size_limit

    @config.patch("cache_size_limit", limit + 1)
    def read():
        return config.cache_size_limit

    assert (read(), read(), config.cache_size_limit) == (limit + 1, limit + 1, limit)
    with pytest.raises(torch._dynamo.exc.Unsupported), inductor.patch({"triton.cudagraphs": 1}, freezing=2):
        assert (inductor.triton.cudagraphs, inductor.freezing) == (1, 2)
        raise torch._dynamo.exc.Unsupported
    assert not hasattr(inductor.triton, "cudagraphs") and inductor.freezing is False


def test_a_model_written_for_static_quantisation_runs_in_floats():
    x, ops = torch.tensor([[1.0, -3]]), torch.nn.quantized.FloatFunctional()
    assert torch.quantization.DeQuantStub()(torch.ao.quantization.QuantStub()(x)) is x
    results = ops.add(x, x), ops.add_relu(x, x), ops.mul(x, x), ops.add_scalar(x, 1), ops.mul_scalar(x, 3)
    assert ops.cat(results).tolist() == [[2, -6], [2, 0], [1, 9], [2, -2], [3, -9]]
    assert ops.matmul(x, x.T).item() == 10 and not ops.state_dict()


def test_absent_devices_say_so():
    assert torch.cuda.amp.common.amp_definitely_not_available() is not torch.cuda.is_available()
    assert not torch.mtia.is_available() and torch.xpu.max_memory_allocated() == 0
