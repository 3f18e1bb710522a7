"""Checks that one library builds the same layers and optimizers as the other, and runs its pickles.

python layers.py write|read FILE
"""

import pickle
import sys

import torch
from torch import nn
from torch.nn.utils import prune
from trajectories import SCHEDULES

SIGNAL, IMAGE, VOLUME = (2, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)
ROWS, CLASSES, SIGNS = (3, 4), torch.tensor([0, 3, 1]), torch.tensor([1.0, -1.0, 1.0])
LEFT_OUT = {"Module", "RNNBase", "RNNCellBase"}  # bases

UNARY = """
    AlphaDropout CELU Dropout Dropout1d ELU FeatureAlphaDropout GELU GLU Hardshrink Hardsigmoid Hardswish
    Hardtanh LeakyReLU LogSigmoid Mish PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax2d Softplus Softshrink
    Softsign Tanh Tanhshrink
"""
BINARY = """
    BCEWithLogitsLoss CosineSimilarity CrossEntropyLoss HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss MSELoss
    MultiLabelSoftMarginLoss PairwiseDistance PoissonNLLLoss SmoothL1Loss SoftMarginLoss
"""


def layers():
    """Each layer, with its inputs or their shapes. A layer with none is not called."""
    yield from ((getattr(nn, name)(), SIGNAL) for name in UNARY.split())
    yield from ((getattr(nn, name)(), (3, 4), torch.rand(ROWS)) for name in BINARY.split())
    for rank, shape in enumerate((SIGNAL, IMAGE, VOLUME), 1):
        for name, *arguments in [
            ("Conv", 4, 2, 3, 2, 1, 1, 2, False, "reflect"),
            ("Conv", 4, 2, 3, 1, "same"),
            ("ConvTranspose", 4, 2, 3, 2, 1, 1),
            ("BatchNorm", 4),
            ("InstanceNorm", 4, 1e-3, 0.2, True),
            ("Dropout",),
            ("MaxPool", 3, 2, 1),
            ("AvgPool", 2),
            ("LPPool", 2, 2),
            ("AdaptiveAvgPool", 3),
            ("AdaptiveMaxPool", 3),
            ("ZeroPad", 1),
            ("ConstantPad", 1, 2.0),
            ("CircularPad", 1),
            ("ReflectionPad", 1),
            ("ReplicationPad", 1),
            ("LazyConv", 2, 3),
            ("LazyConvTranspose", 2, 3),
            ("LazyBatchNorm",),
            ("LazyInstanceNorm",),
        ]:
            yield getattr(nn, f"{name}{rank}d")(*arguments), shape
        yield getattr(nn, f"MaxUnpool{rank}d")(2), (1, 2, *[1] * rank), torch.ones(1, 2, *[1] * rank).long()
    for layer in (
        nn.LayerNorm(6), nn.RMSNorm(6), nn.GroupNorm(2, 4), nn.LocalResponseNorm(2),
        nn.SyncBatchNorm(4), nn.Softmax(1), nn.Softmin(1), nn.LogSoftmax(1), nn.Threshold(0.1, 2.0),
        nn.Upsample(scale_factor=2), nn.UpsamplingNearest2d(4), nn.UpsamplingBilinear2d(scale_factor=2),
        nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2), nn.Unfold(2), nn.Unflatten(1, (2, 2)),
        nn.FractionalMaxPool2d(2, 3), nn.Flatten(), nn.Identity(), nn.Linear(6, 2), nn.LazyLinear(2),
        nn.Sequential(nn.Linear(6, 3), nn.ReLU()), nn.DataParallel(nn.Linear(6, 3)),
    ):  # fmt: skip
        yield layer, IMAGE
    for size in (7, 8):  # channel 0 is in every window, so PyTorch's sums are right
        yield nn.CrossMapLRN2d(size, 0.5), IMAGE
    yield nn.FractionalMaxPool3d(2, output_ratio=0.5), VOLUME
    used = nn.LazyBatchNorm1d()
    used(torch.rand(SIGNAL))
    yield used, SIGNAL
    yield nn.Fold((3, 4), 2), SIGNAL
    yield nn.BCELoss(), torch.rand(ROWS), torch.rand(ROWS)
    for loss in (
        nn.NLLLoss(),
        nn.NLLLoss2d(),
        nn.MultiMarginLoss(),
        nn.LinearCrossEntropyLoss(4, 5, bias=True),
    ):
        yield loss, ROWS, CLASSES
    yield nn.AdaptiveLogSoftmaxWithLoss(4, 5, [2], 2.0), ROWS, CLASSES
    yield nn.MultiLabelMarginLoss(), (3,), torch.tensor([2, -1, 0])
    yield nn.CosineEmbeddingLoss(), ROWS, ROWS, SIGNS
    yield nn.MarginRankingLoss(), (3,), (3,), SIGNS
    yield nn.GaussianNLLLoss(), ROWS, ROWS, torch.rand(ROWS)
    yield nn.TripletMarginLoss(), ROWS, ROWS, ROWS
    yield nn.TripletMarginWithDistanceLoss(), ROWS, ROWS, ROWS
    yield nn.CTCLoss(), (6, 4), CLASSES[1:], torch.tensor(6), torch.tensor(2)
    yield nn.Embedding(4, 2, padding_idx=1), CLASSES
    yield nn.EmbeddingBag(4, 2), CLASSES[None]
    yield nn.Bilinear(6, 6, 2), SIGNAL, SIGNAL
    for layer in (nn.RNN(4, 3, 2, "relu"), nn.GRU(4, 3, bidirectional=True), nn.LSTM(4, 3, 2, proj_size=2)):
        yield layer, ROWS
    for layer in (nn.RNNCell(4, 3), nn.GRUCell(4, 3), nn.LSTMCell(4, 3)):
        yield layer, ROWS
    yield nn.utils.weight_norm(nn.Conv1d(4, 2, 3)), SIGNAL
    yield nn.utils.spectral_norm(nn.Linear(6, 3)), SIGNAL
    yield prune.ln_structured(prune.l1_unstructured(nn.Linear(6, 3), "weight", 2), "weight", 1, 2, 0), SIGNAL
    yield torch.optim.swa_utils.AveragedModel(nn.Linear(6, 3)), SIGNAL
    yield nn.MultiheadAttention(6, 2, kdim=3, add_bias_kv=True, add_zero_attn=True), SIGNAL, (2, 4, 3), SIGNAL
    encoding = nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", batch_first=True, norm_first=True)
    decoding = nn.TransformerDecoderLayer(6, 2, 8)
    for layer in (encoding, nn.TransformerEncoder(encoding, 2)):
        yield layer, SIGNAL
    for layer in (
        decoding,
        nn.TransformerDecoder(decoding, 2),
        nn.Transformer(6, 2, 2, 1, 8, batch_first=True),
    ):
        yield layer, SIGNAL, SIGNAL
    yield (nn.ModuleList([nn.Linear(1, 2)]),)
    yield (nn.ModuleDict({"a": nn.Linear(1, 2)}),)
    yield (nn.Container(a=nn.Linear(1, 2)),)
    yield (nn.ParameterList([torch.rand(2)]),)
    yield (nn.ParameterDict({"a": torch.rand(2)}),)


def run(layer, inputs):
    """A lazy layer stays lazy, since a copy is called."""
    if not inputs:
        return torch.cat([parameter.detach().flatten() for parameter in layer.parameters()])
    torch.manual_seed(1)
    with torch.no_grad():
        output = (pickle.loads(pickle.dumps(layer)) if "Lazy" in type(layer).__name__ else layer).eval()(
            *inputs
        )
    return output[0] if isinstance(output, tuple) else output


def optimizers():
    """Each optimizer under a schedule, with some steps taken."""
    schedules = [
        name for name in SCHEDULES if name not in ("lambda", "multiplicative", "scaled-cycles", "sequence")
    ]
    kinds = [
        name for name in torch.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "SparseAdam")
    ]
    pairs = [(kind, "step") for kind in sorted(kinds)] + [("Adam", name) for name in schedules]
    for kind, name in pairs:
        params = [nn.Parameter(torch.rand(2, 3)) for _ in range(2)]
        optimizer = getattr(torch.optim, kind)(
            params if kind == "LBFGS" else [{"params": [x]} for x in params], 0.1
        )
        scheduler = SCHEDULES[name](torch.optim.lr_scheduler, optimizer)
        train(scheduler)
        yield scheduler


def train(scheduler):
    optimizer = scheduler.optimizer
    params = [param for group in optimizer.param_groups for param in group["params"]]

    def closure():
        optimizer.zero_grad()
        loss = sum((param - 2).pow(4).mean() for param in params)
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
        scheduler.step(*[1.0] * hasattr(scheduler, "patience"))
    return torch.stack(params).detach()


def main(verb, path):
    torch.manual_seed(0)
    own = [
        (layer, [x if isinstance(x, torch.Tensor) else torch.rand(x) - 0.5 for x in inputs])
        for layer, *inputs in layers()
    ]
    classes = {
        name for name in dir(nn) if isinstance(x := getattr(nn, name), type) and issubclass(x, nn.Module)
    }
    assert (untested := classes - LEFT_OUT - {type(layer).__name__ for layer, _ in own}) == set(), untested
    schedulers = list(optimizers())
    priors = [torch.distributions.Normal(0.5, 2.0), torch.distributions.Categorical(torch.rand(3))]
    if verb == "write":
        outputs = [(layer, repr(layer), run(layer, inputs)) for layer, inputs in own]
        with open(path, "wb") as file:
            (pickle.dump if path.endswith(".pickle") else torch.save)([outputs, schedulers, priors], file)
        return
    with open(path, "rb") as file:
        content = pickle.load(file) if path.endswith(".pickle") else torch.load(file, weights_only=False)
    outputs, loaded_schedulers, loaded_priors = content
    for prior, loaded in zip(priors, loaded_priors, strict=True):
        assert torch.allclose(loaded.log_prob(value := loaded.sample((3,))), prior.log_prob(value)), prior
    for (layer, inputs), (loaded, text, output) in zip(own, outputs, strict=True):
        assert repr(layer) == repr(loaded) == text, (text, repr(layer))
        assert list(layer.state_dict()) == list(loaded.state_dict()), text
        for candidate in (layer, loaded):
            assert torch.allclose(run(candidate, inputs), output, rtol=1e-4, atol=1e-5), text
    for scheduler, loaded in zip(schedulers, loaded_schedulers, strict=True):
        assert type(loaded) is type(scheduler) and type(loaded.optimizer) is type(scheduler.optimizer)
        if isinstance(
            pickled := loaded.optimizer, torch.optim.LBFGS
        ):  # PyTorch's cannot step after unpickling
            loaded.optimizer = torch.optim.LBFGS(pickled.param_groups[0]["params"])
            loaded.optimizer.load_state_dict(pickled.state_dict())
        assert torch.allclose(train(loaded), train(scheduler), atol=2e-3), (scheduler, scheduler.optimizer)


if __name__ == "__main__":
    main(*sys.argv[1:])
