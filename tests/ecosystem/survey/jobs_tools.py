"""Jobs of the packages that store, log, compress and convert tensors and models."""

import numpy as np
import torch
from common import by_numpy, close, error, loader, mlp, regression
from torch import nn


def huggingface_hub():
    from huggingface_hub import PyTorchModelHubMixin

    class Model(nn.Module, PyTorchModelHubMixin):
        def __init__(self, width: int):
            super().__init__()
            self.net = mlp(width)

    model, x = Model(4), regression()[0]
    model.save_pretrained("model")
    close(Model.from_pretrained("model").net(x), by_numpy(model.net, x))


def safetensors():
    from safetensors.numpy import load_file
    from safetensors.torch import load_model, save_model

    model, other, x = mlp(), mlp(), regression()[0]
    save_model(model, "model.safetensors")
    load_model(other, "model.safetensors")
    close(other(x), by_numpy(model, x))
    close(load_file("model.safetensors")["0.weight"], model[0].weight)


def datasets():
    from datasets import Dataset

    x = regression()[0]
    data = Dataset.from_dict({"x": x}).with_format("torch").map(lambda row: {"y": row["x"].square().sum()})
    close(torch.cat([batch["y"] for batch in torch.utils.data.DataLoader(data, 8)]), (x.numpy() ** 2).sum(1))


def mlflow():
    import mlflow.pytorch

    model, x = mlp(), regression()[0]
    mlflow.pytorch.save_model(model, "model", input_example=x.numpy(), pip_requirements=[])
    close(mlflow.pyfunc.load_model("model").predict(x.numpy()), by_numpy(model, x))


def wandb():
    """No run is started, since its service is native and looks for the machine's cloud."""
    from types import SimpleNamespace

    import wandb
    from wandb.integration.torch.wandb_torch import TorchHistory

    logged, model = {}, mlp()
    wandb.run = SimpleNamespace(_log=lambda row, commit: logged.update(row))
    TorchHistory().add_log_gradients_hook(model, log_freq=1)
    model(regression()[0]).square().sum().backward()
    close(logged["gradients/0.weight"].histogram, np.histogram(model[0].weight.grad.numpy(), 64)[0])


def tensorboardx():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboardX import SummaryWriter

    x = torch.rand(3, 8, 8, requires_grad=True)
    with SummaryWriter("log") as writer:
        writer.add_scalar("mean", x.mean())
        writer.add_histogram("values", x)
        writer.add_image("image", x)
    events = EventAccumulator("log").Reload()
    close(events.Scalars("mean")[0].value, x.detach().numpy().mean())
    assert events.Histograms("values")[0].histogram_value.num == 192 and events.Images("image")[0].width == 8


def thinc():
    from thinc.api import Adam, PyTorchWrapper

    model, optimizer = PyTorchWrapper(net := mlp()), Adam(0.02)
    for x, y in list(loader()) * 8:
        guess, backward = model.begin_update(x.numpy())
        backward(guess - y.numpy())
        model.finish_update(optimizer)
    assert error(net) < 0.4


def opt_einsum():
    from opt_einsum import contract

    xs = torch.randn(3, 4, 4, requires_grad=True)
    (trace := contract("ij,jk,ki->", *xs)).backward()
    a, b, c = xs.detach().numpy()
    close(trace, np.trace(a @ b @ c))
    close(xs.grad[0], (b @ c).T)


def einx():
    import einx

    x = torch.randn(4, 6)
    close(einx.mean("a (b [c])", x, c=2), x.numpy().reshape(4, 3, 2).mean(2))
    close(einx.dot("a [b], c [b] -> a c", x, x), x.numpy() @ x.numpy().T)


def _is_rounded(got, exact, tolerance=0.05):
    close(got, exact, tolerance)
    assert np.abs(got.detach().numpy() - exact).max() > 1e-5


def compressed_tensors():
    from compressed_tensors import pack_to_int32, unpack_from_int32
    from compressed_tensors.quantization import QuantizationArgs, dequantize, quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    weight, scheme = torch.randn(8, 32) / 10, QuantizationArgs(num_bits=4, strategy="channel")
    scale, zero = calculate_qparams(*weight.aminmax(dim=1, keepdim=True), scheme)
    packed = pack_to_int32(quantize(weight, scale, zero, scheme, torch.int8), 4)
    _is_rounded(dequantize(unpack_from_int32(packed, 4, weight.shape), scale, zero, scheme), weight.numpy())


def bitsandbytes():
    from bitsandbytes.nn import Linear4bit

    plain, small, x = nn.Linear(64, 64), Linear4bit(64, 64, quant_type="nf4"), torch.randn(3, 64)
    small.load_state_dict(plain.state_dict())
    _is_rounded(small.to("cpu")(x), plain(x).detach().numpy(), 0.2)


def torchao():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model, x = mlp(), regression()[0]
    exact = by_numpy(model, x)
    quantize_(model, Int8WeightOnlyConfig())
    _is_rounded(model(x), exact)


def nncf():
    import nncf

    class Model(nn.Module):  # a Sequential would call the child in which NNCF keeps its hooks
        def forward(self, x):
            return self.net(x)

    model, x = Model(), regression()[0]
    model.net = mlp()
    exact = by_numpy(model, x)
    _is_rounded(nncf.quantize(model, nncf.Dataset([x]), subset_size=1)(x), exact)


def optimum():
    from optimum.fx.optimization import FuseBatchNorm1dInLinear

    model, x = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)), regression()[0]
    model(x)
    expected = model.eval()(x)
    fused = FuseBatchNorm1dInLinear()(torch.fx.symbolic_trace(model))
    assert [node.op for node in fused.graph.nodes].count("call_module") == 1
    close(fused(x), expected)


def onnxscript():
    import onnxruntime
    from onnxscript import ir, optimizer

    model, x = mlp().eval(), regression()[0]
    torch.onnx.export(model, (x,), "model.onnx", input_names=["x"])
    ir.save(optimizer.optimize(ir.load("model.onnx")), "optimized.onnx")
    close(onnxruntime.InferenceSession("optimized.onnx").run(None, {"x": x.numpy()})[0], by_numpy(model, x))


def openvino(prepare=lambda model, x: model):
    import openvino

    model, x = mlp().eval(), regression()[0]
    converted = openvino.convert_model(prepare(model, x), example_input=x)
    compiled = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    close(compiled(x.numpy())[0], by_numpy(model, x))


def openvino_detour():
    openvino(lambda model, x: torch.export.export(model, (x,)))


def coremltools():
    import coremltools as ct

    model, x = mlp().eval(), regression()[0]
    converted = ct.convert(
        torch.jit.trace(model, x), inputs=[ct.TensorType(shape=x.shape)], convert_to="milinternal"
    )
    close(converted.find_ops(op_type="linear")[0].weight.val, model[0].weight)
