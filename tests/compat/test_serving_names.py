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


def test_tensors_are_bucketed_by_type_and_size():
    tensors = [torch.ones(2), torch.ones(1).long(), torch.ones(1), torch.ones(9), torch.ones(3)]
    buckets = torch._utils._take_tensors(tensors, 12)
    assert [[len(tensor) for tensor in bucket] for bucket in buckets] == [[2, 1], [9], [3], [1]]


def test_print_options_last_for_a_block():
    with torch._tensor_str.printoptions(precision=1):
        assert str(torch.tensor(0.26)) == "tensor(0.3)"
    assert str(torch.tensor(0.26)) == "tensor(0.2600)"


def test_an_op_shows_its_keyword_defaults():
    assert torch.meshgrid.__kwdefaults__ == {"indexing": None}
