"""Programs in TorchScript's language. PyTorch's Python imports this file too."""

# ruff: noqa: UP006, UP007, UP035, UP045, SIM108, RUF012, SIM905, RUF005
import enum
import math
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Dict, Final, List, NamedTuple, Optional, Tuple, Union

torch = import_module("penlight" if find_spec("penlight") else "torch")
nn, F, Tensor = torch.nn, torch.nn.functional, torch.Tensor

SCRIPTS = {}  # by name: a builder, and a function that gives the arguments of each call


def program(*calls):
    """A call is a tuple of arguments, in which a Size stands for a random tensor."""

    def enter(build):
        SCRIPTS[build.__name__] = build, calls
        return build

    return enter


def S(*shape):
    return torch.Size(shape)


def arguments(call, seed=1):
    torch.manual_seed(seed)

    def made(value):
        if isinstance(value, torch.Size):
            return torch.randn(value)
        if isinstance(value, dict):
            return {key: made(item) for key, item in value.items()}
        return type(value)(map(made, value)) if type(value) in (list, tuple) else value

    return made(call)


@program((S(3, 4),), (S(5, 4),))
class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.calls, self.last = nn.GRUCell(4, 4), 0, torch.zeros(1)

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        state, kept = torch.zeros(1, 4), torch.jit.annotate(List[Tensor], [])
        scales = {"up": 2.0, "down": 0.5}
        for row in range(x.size(0)):
            state = self.cell(x[row : row + 1], state)
            kept.append(state * scales["up" if bool(x[row].sum() > 0) else "down"])
        before = self.last
        self.last = x.sum().detach().reshape(1)
        return torch.cat(kept) + self.calls + before


@program((S(4), 7), (S(4), 0), (S(4), 30))
class Exits(nn.Module):
    def search(self, limit: int) -> int:
        for i in range(2, limit, 3):
            for j in range(i):
                if i * j > 40:
                    return i + j
        return -1

    def forward(self, x, n: int):
        a, b, total = 0, 1, 0.0
        while a < n:
            a, b = b, a + b
            if a % 2 == 0:
                continue
            if a > 12:
                break
            total += a / 2
        for i in range(n, 0, -4):
            x = x + i
            a, b = b, a
        if n == 0:
            return x, a, b, total, 0
        return -x, a, b, total, self.search(n)


@program((-7, 2, 2.5), (9, -4, -0.75))
class Numbers(nn.Module):
    def forward(self, a: int, b: int, c: float):
        whole = [
            a // b,
            a % b,
            a * b,
            -a,
            abs(a),
            a << 2,
            a >> 1,
            a & b,
            a | b,
            a ^ b,
            min(a, b),
            max([a, b]),
        ]
        whole += [int(c), math.floor(c), math.ceil(c), a * 6364136223846793005, sum([a, b]), len(str(a))]
        real = [a / b, c // 2, c % 2, c**2, float(a), math.sqrt(abs(c)), math.exp(c), max(a, c), a + c]
        real += [math.log(abs(c)), math.sin(c), math.pi, float("inf"), math.pow(c, 2.0), float(round(c))]
        return (
            whole,
            real,
            [a < b, b < a < 10, not a, bool(c), a == 9 and c < 0, a in [9, 1], a != b or c > 0],
        )


@program(('Hé, "you"\n', [3, 1, 2], {"a": 1}))
class Containers(nn.Module):
    names: List[str]
    table: Dict[str, Tuple[int, float]]
    maybe: Optional[int]

    def __init__(self):
        super().__init__()
        self.names, self.table, self.maybe, self.pair = [], {"k": (1, 2.0)}, None, (1, "é\\")
        self.flags, self.rates, self.nested = [True, False], [0.5], [[1], [2, 3]]
        self.place, self.kind, self.tensors = torch.device("cpu"), torch.float64, [torch.ones(2)]

    def forward(self, text: str, numbers: List[int], counts: Dict[str, int]):
        self.names.append(text.upper().lower().replace("you", "me") + self.pair[1])
        numbers = sorted(numbers) + numbers[::-1] + [n * 2 for n in numbers]
        numbers.insert(1, numbers.pop())
        numbers[0] += numbers.index(2)
        del numbers[2]
        for i, (n, word) in enumerate(zip(numbers, text.split(" "))):
            counts[word] = counts.get(word, i) + n
        total = 0
        for key, value in counts.items():
            total += value if "a" in key else 1
        maybe = self.maybe
        if maybe is None:
            self.maybe = total
        empty: List[float] = []
        empty.extend(self.rates)
        shown = f"{total} {numbers[:2]} {self.flags[0]} {empty[0]} {2.0}" + "-{}".format(len(counts))  # noqa: UP032
        tensor = self.tensors[0].to(self.place, self.kind)
        squares = {n: n * n for n in range(3)}
        return self.names, numbers, list(counts.keys()), self.table, self.maybe, shown, tensor, squares


class Span(NamedTuple):
    start: Tensor
    length: int


class Mode(enum.Enum):
    LOW = 1
    HIGH = 2


@torch.jit.script
class Average:
    def __init__(self, rate: float):
        self.rate = rate
        self.value = torch.zeros(1)

    def update(self, x: Tensor) -> Tensor:
        self.value = self.value + (x - self.value) * self.rate
        return self.value


def widened(span: Span, by: int = 2) -> Span:
    return Span(span.start - by, length=span.length + by)


@program((S(3),), (S(3),))
class Classes(nn.Module):
    span: Span

    def __init__(self):
        super().__init__()
        self.mode, self.average, self.span = Mode.HIGH, Average(0.5), Span(torch.ones(1), 2)

    def forward(self, x):
        local = Average(0.25)
        local.update(x)
        span = widened(Span(local.update(x), self.mode.value))
        start, _ = widened(self.span, by=1)
        if self.mode == Mode.LOW:
            x = -x
        return span, span.length, self.average.update(x) + start, self.mode.name


@program((S(3, 4, 5), torch.tensor([2, 0])))
class Indexing(nn.Module):
    def forward(self, x, at):
        y = x.clone()
        y[0] = 1.0
        y[:, 1:3, ::2] *= 2
        y[at] = x[:2]
        y[y < -1] = 0.0
        y[..., -1] += x[..., 0]
        b, c, _ = x.shape
        top = x.max(dim=1)
        values, order = torch.sort(x, descending=True)
        parts = [
            y[None, 1],
            x[:, at],
            x[at, :, at],
            x[1:, -1],
            x.view(b * c, -1).T,
            1 - x,
            2 / x,
            x**2,
            ~(x > 0),
        ]
        parts += [top.values, top.indices, values[order > 1], x @ x.transpose(1, 2), x.float().long(), x // 2]
        parts += [torch.einsum("abc,abd->cd", x, x), torch.arange(c, dtype=x.dtype, device=x.device), x.data]
        parts += [torch.tensor([b, c]), x.new_zeros(2, 3), x.split([1, 2])[1], x.to(torch.int32), x.mT, x % 2]
        parts += [torch.where(x > 0, x, 0.0), x.sum((0, 1), keepdim=True), torch.norm(x, dim=1), x.norm()]
        parts += [
            torch.div(x, 2, rounding_mode="floor"),
            x.clamp(min=0.1),
            torch.linalg.norm(x),
            x.type_as(at),
        ]
        torch._assert(x.dim() == 3, f"not {x.shape}")
        listed: List[int] = at.tolist()
        return (
            parts,
            listed,
            x.ndim,
            len(x),
            x.dtype == torch.float32,
            x.device.type,
            float(x[0, 0, 0].item()),
        )


@torch.jit.interface
class Step(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


@program((S(2, 4), "b", 1), (S(2, 4), "a", 0))
class Collections(nn.Module):
    depth: Final[int]
    __constants__ = ["residual"]

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
        self.norms = nn.Sequential(nn.LayerNorm(4), nn.Tanh(), nn.Identity())
        self.heads = nn.ModuleDict({"a": nn.Linear(4, 2), "b": nn.Linear(4, 3, bias=False)})
        self.scales = nn.ParameterList([nn.Parameter(torch.rand(4)) for _ in range(2)])
        self.register_buffer("shift", torch.rand(4), persistent=False)
        self.skip, self.depth, self.residual, self.act = None, 2, True, F.gelu

    @property
    def width(self) -> int:
        return self.shift.numel()

    @torch.jit.export
    def describe(self, prefix: str) -> str:
        return prefix + str(len(self.layers))

    @torch.jit.unused
    def plot(self, x: Tensor) -> Tensor:
        return torch.from_numpy(x.numpy())

    def forward(self, x, head: str, which: int):
        for i, (layer, norm) in enumerate(zip(self.layers, self.norms)):
            if i < self.depth:
                x = x + norm(layer(x)) if self.residual else layer(x)
        if self.skip is not None:
            x = self.skip(x)
        if not torch.jit.is_scripting():
            x = torch.from_numpy(x.detach().numpy())
        if which > 5:
            x = self.plot(x)
        for scale in self.scales:
            x = x * scale
        chosen: Step = self.layers[which]
        x = self.act(self.layers[-1](chosen.forward(x)) + self.shift) / self.width
        result = x
        for name, each in self.heads.items():
            if name == head:
                result = each(x)
        return result, self.describe("n")


@program((S(2), None, 3, [S(2)]), (S(2), S(2), "ab", S(2)))
class Refining(nn.Module):
    def forward(self, x, mask: Optional[Tensor], either: Union[int, str], anything: Any):
        if mask is not None:
            x = x * mask
        if isinstance(either, int):
            x = x + either
        else:
            x = x + len(either)
        if torch.jit.isinstance(anything, List[Tensor]):
            x = x + anything[0]
        elif isinstance(anything, Tensor):
            x = x - anything
        future = torch.jit.fork(widened, Span(x, 1), by=3)
        with torch.no_grad():
            quiet = x * 2
            inside = torch.is_grad_enabled()
        return {"x": torch.jit.wait(future).start, "quiet": quiet}, inside, torch.is_grad_enabled()


@program((S(2),), (S(2, 2),), (S(2, 2, 2),))
class Raising(nn.Module):
    def forward(self, x):
        assert x.dim() < 3, "too deep"
        if x.dim() == 1:
            y = x + 1
        else:
            raise ValueError(f"rank {x.dim()} is wrong")
        return y


@program((S(2),))
class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.full((2,), 3.0)

    @torch.jit.export
    def __getstate__(self):
        return self.scale * 2, self.training

    @torch.jit.export
    def __setstate__(self, state: Tuple[Tensor, bool]):
        self.scale = state[0] / 2
        self.training = state[1]

    def forward(self, x):
        return x * self.scale


@program((S(2, 4, 6, 6),))
class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.inplace = True

    def forward(self, x):
        flat, target = x.flatten(1), torch.tensor([1, 5])
        grid = F.affine_grid(x[:, :2, 0, :3], [2, 4, 3, 3], align_corners=False)
        return [
            F.interpolate(x, scale_factor=2.0),
            F.interpolate(x, size=x.shape[-2:], mode="bilinear", align_corners=True),
            F.interpolate(x, size=(x.size(2) + 1, 5), mode="bicubic", antialias=True),
            F.interpolate(x, scale_factor=[1.5, 0.7], mode="bilinear", recompute_scale_factor=True),
            F.interpolate(x[0], size=x.size(1), mode="area"),
            F.max_pool2d(x, 2),
            F.max_pool2d(x, 3, 2, 1, return_indices=True)[1],
            F.avg_pool2d(x, x.size(2)),
            F.adaptive_avg_pool2d(x, (1, 2)),
            F.pad(x, (1, 2), value=1.0),
            F.pad(x, [1, 1, 0, 2], "reflect"),
            F.silu(x.clone(), inplace=self.inplace),
            F.dropout(x, 0.5, self.training),
            F.normalize(x),
            F.softmax(x, dim=-1),
            F.layer_norm(x, [6]),
            F.unfold(x, 2),
            F.grid_sample(x, grid, padding_mode="border", align_corners=False),
            F.cross_entropy(flat, target, label_smoothing=0.1),
            F.nll_loss(flat, target, reduction="none"),
            F.mse_loss(flat, flat * 2, reduction="sum"),
            F.one_hot(target),
            F.embedding(target, flat.t()),
            F.logsigmoid(x) + F.softsign(x) + F.tanhshrink(x) + F.softmin(x, 1) + F.softplus(x),
            torch.stft(flat, 16, window=torch.hann_window(16), return_complex=True).abs(),
            torch.cdist(flat, flat * 2),
            torch.unique(target),
            torch.meshgrid(target, target, indexing="xy")[0],
        ]


@program((S(2, 4, 6, 6), 1, None), (S(2, 4, 6, 6), -1, [3, 4]))
class Settings(nn.Conv2d):
    """Its calls have arguments that are not known until they run."""

    align: Optional[bool]

    def __init__(self):
        super().__init__(4, 2, 3, padding=1, bias=False)
        self.factor, self.mode, self.align, self.edges, self.window = (
            2.0,
            "bilinear",
            None,
            "replicate",
            (2, 3),
        )
        self.rate, self.reduction, self.order, self.table = 0.0, "sum", 3.0, nn.Embedding(9, 2)

    def forward(self, x, dim: int, size: Optional[List[int]]):
        pair = x.shape[2:]
        factor: Optional[float] = None
        if size is None:
            factor = 1.0
        x = F.interpolate(x, size, factor)
        parts = [
            self._conv_forward(x, self.weight * 2, self.bias),
            F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups),
            F.interpolate(x, scale_factor=self.factor, mode=self.mode, align_corners=self.align),
            F.pad(x, [dim + 1, 0, 0, 0], self.edges),
            F.max_pool2d(x, self.window, self.window),
            F.adaptive_max_pool2d(x, pair)[0],
            F.dropout(x, self.rate, self.training) + F.log_softmax(x, dim) + F.layer_norm(x, x.shape[1:]),
            F.normalize(x, self.order, dim),
            torch.norm(x, self.order, dim) + torch.norm(x, p=2, dim=[1, 2]).sum(),
            torch.tensordot(x, x, ([0, 1], [0, 1])),
            F.l1_loss(x, x * 2, reduction=self.reduction),
            F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), self.mode, "zeros", self.align),
            F.embedding(torch.tensor([1]), self.table.weight, dim) + self.table.embedding_dim,
            x.flip(0).masked_fill(x > 0, float("-inf")).exp().type(torch.float64),
        ]
        return parts, pair == (6, 6), pair + (1,), x.size()[-1] * self.in_channels


@program((S(3, 5, 4), torch.tensor([3, 5, 2])))
class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, (hidden, _) = self.rnn(packed)
        return nn.utils.rnn.pad_packed_sequence(output, batch_first=True), hidden


def _scaled(module, inputs: Tuple[Tensor]) -> Tuple[Tensor]:
    return (inputs[0] * 2,)


def _shifted(module, inputs: Tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0]


@program((S(2),))
def hooked():
    model = nn.Sequential(nn.Linear(2, 2))
    for each in model.modules():
        each.register_forward_pre_hook(_scaled)
        each.register_forward_hook(_shifted)
    return model


def layer(name, build, *calls):
    SCRIPTS[name] = build, calls or ((S(2, 4, 6, 6),),)


_PADDING = torch.tensor([[False, False, True], [False, False, False]])
for _text, *_calls in [
    ("Conv1d(4, 2, 3, padding='same', dilation=2)", (S(2, 4, 9),)),
    ("Conv2d(4, 2, 3, 2, 1, groups=2, padding_mode='reflect')",),
    ("ConvTranspose2d(4, 2, 3, 2)", (S(2, 4, 3, 3),), (S(2, 4, 3, 3), [8, 7])),
    ("BatchNorm2d(4)",),
    ("BatchNorm1d(4, momentum=None, affine=False)", (S(5, 4),)),
    ("InstanceNorm2d(4, affine=True, track_running_stats=True)", (S(2, 4, 3, 3),), (S(4, 3, 3),)),
    *[(f"{name}()",) for name in "ReLU ReLU6 ELU SELU CELU GELU SiLU Mish Sigmoid Tanh PReLU RReLU".split()],
    *[
        (f"{name}()",)
        for name in "Hardtanh Hardswish Hardsigmoid Softplus Softsign Softmax2d Flatten".split()
    ],
    *[
        (f"{name}()",)
        for name in "Dropout Dropout2d AlphaDropout LogSigmoid Hardshrink Softshrink GLU".split()
    ],
    *[
        (f"{name}(2)",)
        for name in "MaxPool2d AvgPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d PixelShuffle".split()
    ],
    *[(f"{name}(2)",) for name in "ZeroPad2d ReflectionPad2d ReplicationPad2d CircularPad2d Unfold".split()],
    *[
        (f"{name}(2)",)
        for name in "Softmax LogSoftmax LocalResponseNorm PixelUnshuffle ChannelShuffle".split()
    ],
    *[(f"{name}(6)",) for name in ("LayerNorm", "RMSNorm")],
    ("LeakyReLU(0.2, True)",),
    ("Threshold(0.1, 2.0)",),
    ("GroupNorm(2, 4)",),
    ("LPPool2d(2.0, 2)",),
    ("Unflatten(1, (2, 2))",),
    ("Upsample(scale_factor=2, mode='bilinear')",),
    ("MaxPool1d(3, 2, ceil_mode=True)", (S(2, 4, 8),)),
    ("AvgPool1d(2)", (S(2, 4, 8),)),
    ("Embedding(5, 3, padding_idx=0, max_norm=1.0)", (torch.tensor([[0, 4]]),)),
    ("EmbeddingBag(5, 3)", (torch.tensor([[0, 4]]),), (torch.tensor([0, 4, 1]), torch.tensor([0, 2]))),
    ("Bilinear(3, 2, 4)", (S(2, 3), S(2, 2))),
    *[(f"{name}()", (S(2, 3), S(2, 3))) for name in ("CosineSimilarity", "L1Loss", "BCEWithLogitsLoss")],
    *[
        (f"{name}()", (S(2, 3), S(2, 3)))
        for name in "MSELoss SmoothL1Loss HuberLoss SoftMarginLoss PoissonNLLLoss PairwiseDistance".split()
    ],
    *[(f"{name}()", (S(2, 3),) * 3) for name in ("MarginRankingLoss", "TripletMarginLoss")],
    *[(f"{name}()", (S(2, 3), torch.tensor([0, 2]))) for name in ("NLLLoss", "MultiMarginLoss")],
    ("KLDivLoss(reduction='sum', log_target=True)", (S(2, 3), S(2, 3))),
    ("KLDivLoss(reduction='batchmean', log_target=True)", (S(2, 3), S(2, 3))),
    ("CTCLoss()", (S(4, 1, 3), torch.tensor([[1, 2]]), torch.tensor([4]), torch.tensor([2]))),
    *[(f"{name}()",) for name in ("Dropout3d", "FeatureAlphaDropout", "Tanhshrink", "Identity")],
    ("AdaptiveAvgPool2d((None, 2))",),
    ("ConstantPad2d(1, 2.0)",),
    ("UpsamplingNearest2d((7, 8))",),
    ("utils.parametrizations.weight_norm(Linear(6, 2))",),
    ("Conv3d(1, 2, 2)", (S(1, 3, 3, 3),)),
    ("Fold((3, 3), 2)", (S(1, 4, 4),)),
    ("CrossEntropyLoss()", (S(2, 3), torch.tensor([0, 2]))),
    ("RNN(3, 4, 2, 'relu')", (S(5, 2, 3),), (S(5, 3), S(2, 4))),
    ("GRU(3, 4, bias=False, batch_first=True)", (S(5, 2, 3),)),
    ("LSTM(3, 4, 2, bidirectional=True, proj_size=2)", (S(5, 2, 3),), (S(5, 3), (S(4, 2), S(4, 4)))),
    ("RNNCell(3, 4)", (S(2, 3),), (S(3), S(4))),
    ("LSTMCell(3, 4)", (S(2, 3),), (S(3), (S(4), S(4)))),
    ("MultiheadAttention(4, 2)", (S(3, 2, 4),) * 3, (*(S(3, 2, 4),) * 3, _PADDING, False, S(3, 3))),
    ("MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, kdim=3)", (S(3, 4), S(5, 3), S(5, 4))),
    ("TransformerEncoderLayer(4, 2, 8, activation='gelu', norm_first=True)", (S(3, 2, 4), S(3, 3))),
    ("Transformer(4, 2, 2, 1, 8, batch_first=True)", (S(2, 3, 4), S(2, 5, 4), None, S(5, 5), None, _PADDING)),
]:
    layer(_text, lambda text=_text: eval(text, vars(nn)), *_calls)
