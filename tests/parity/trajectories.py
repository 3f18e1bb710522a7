"""Runs of optimizers, schedulers and recurrent layers, written for either library."""

import math
from importlib import import_module

BEFORE_CHECKPOINT = AFTER_CHECKPOINT = 8

OPTIMIZERS = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.05}),
    ("Adam", {"lr": 0.05, "betas": (0.5, 0.6), "eps": 0.01, "amsgrad": True, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.05, "maximize": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.3}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"alpha": 0.8, "centered": True, "eps": 0.01}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "eps": 1e-3, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.05, "eps": 0.01, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.05, "weight_decay": 0.1, "momentum_decay": 0.3}),
    ("NAdam", {"lr": 0.05, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.05, "weight_decay": 0.1, "eps": 0.01}),
    ("RAdam", {"lr": 0.05, "betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("ASGD", {"lr": 0.05, "lambd": 0.1, "t0": 3, "weight_decay": 0.1}),
    ("Rprop", {"lr": 0.1, "step_sizes": (0.01, 0.15), "maximize": True}),
    ("Rprop", {"lr": 0.3}),
    ("Adafactor", {"lr": 0.5}),
    ("Adafactor", {"beta2_decay": -0.3, "eps": (0.5, 0.9), "d": 1.1, "weight_decay": 0.1, "maximize": True}),
]
DTYPES = ["float32", "float64", "complex64"]


def wave(torch, shape, phase, dtype="float32"):
    """Irregular values that need no random generator."""
    values = [math.sin(phase + 1.7 * at * at) for at in range(math.prod(shape))]
    if dtype == "complex64":
        values = [complex(value, math.cos(9 * value)) for value in values]
    return torch.tensor(values, dtype=getattr(torch, dtype)).reshape(shape)


def plain(torch, value):
    """`value` as it comes back from JSON."""
    if isinstance(value, torch.Tensor):
        real = torch.view_as_real(value) if value.is_complex() else value
        return {"dtype": str(value.dtype).rpartition(".")[2], "values": real.tolist()}
    if isinstance(value, dict):
        return {str(key): plain(torch, item) for key, item in value.items()}
    return [plain(torch, item) for item in value] if isinstance(value, (list, tuple)) else value


def descend(torch, optimizer, steps):
    for step in steps:
        for at, param in enumerate(param for group in optimizer.param_groups for param in group["params"]):
            noise = wave(torch, param.shape, step + at, str(param.dtype).rpartition(".")[2])
            param.grad = None if (at, step % 3) == (1, 0) else 0.3 * param.detach() + noise
        optimizer.step()


def build_optimizer(torch, name, options, params):
    groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.02}]
    return getattr(torch.optim, name)(groups, **options)


def optimizer_run(torch, name, options, dtype):
    params = [wave(torch, shape, 1, dtype).requires_grad_() for shape in [(3, 7), (5,), ()]]
    optimizer = build_optimizer(torch, name, options, params)
    descend(torch, optimizer, range(BEFORE_CHECKPOINT))
    middle = plain(torch, {"params": params, "optimizer": optimizer.state_dict()})
    descend(torch, optimizer, range(BEFORE_CHECKPOINT, BEFORE_CHECKPOINT + AFTER_CHECKPOINT))
    return {"middle": middle, "end": plain(torch, params)}


def lbfgs_run(torch, options):
    point = wave(torch, (6,), 0, "float64").requires_grad_()
    optimizer = torch.optim.LBFGS([point], **options)

    def closure():
        optimizer.zero_grad()
        loss = (5 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return [[optimizer.step(closure).item(), point.tolist()] for _ in range(3)]


def swa_utils(lr_scheduler):
    return import_module(lr_scheduler.__name__.replace("lr_scheduler", "swa_utils"))


SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: 0.9**n]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda n: 1 - n / 40),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [0, 2, 5, 5], 0.5),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 4),
    "linear": lambda s, o: s.LinearLR(o, 0.2, 0.9, 7),
    "linear-to-zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 7),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.8),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, eta_min=0.01),
    "longer-restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    "triangular": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.1, 3, 2),
    "triangular2": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, mode="triangular2", cycle_momentum=False),
    "exp-range": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9),
    "scaled-cycles": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda n: 1 / n),
    "one-cycle": lambda s, o: s.OneCycleLR(o, [1.0, 0.5], 16),
    "three-phases": lambda s, o: s.OneCycleLR(o, 1.0, None, 4, 5, anneal_strategy="linear", three_phase=True),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=[0.03, 0]),
    "rising-plateau": lambda s, o: s.ReduceLROnPlateau(
        o, "max", patience=0, threshold=0.3, threshold_mode="abs"
    ),
    "averaging": lambda s, o: swa_utils(s).SWALR(o, [0.05, 0.9], 6),
    "linear-averaging": lambda s, o: swa_utils(s).SWALR(o, 0.05, 1, "linear"),
    "instant-averaging": lambda s, o: swa_utils(s).SWALR(o, 0.05, 0),
    "chained": lambda s, o: s.ChainedScheduler(
        [s.LinearLR(o), s.ExponentialLR(o, 0.9), s.CosineAnnealingLR(o, 20)]
    ),
    "warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1.0, 3), s.CosineAnnealingLR(o, 10)], [3]),
    "nested": lambda s, o: s.SequentialLR(
        o, [s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]), s.StepLR(o, 2)], [6]
    ),
    "sequence": lambda s, o: s.SequentialLR(
        o,
        [
            s.ConstantLR(o, 0.5, 9),
            s.CosineAnnealingWarmRestarts(o, 2),
            s.StepLR(o, 2),
            s.LambdaLR(o, lambda n: n),
        ],
        [2, 7, 11],
    ),
}
RESUMED = {
    "StepLR": [2],
    "MultiStepLR": [[4, 6]],
    "ConstantLR": [0.5, 4],
    "LinearLR": [0.5, 1.0, 6],
    "ExponentialLR": [0.9],
    "PolynomialLR": [7],
    "CosineAnnealingLR": [6],
    "CosineAnnealingWarmRestarts": [3, 2],
    "MultiplicativeLR": [lambda n: 0.9],
    "CyclicLR": [0.1, 0.5, 3],
    "OneCycleLR": [0.5, 10],
}
JUMPING = [
    "step",
    "multi-step",
    "constant",
    "linear",
    "exponential",
    "polynomial",
    "cosine",
    "longer-restarts",
]


def schedule_run(torch, name, kind, epochs=(None,) * 15):
    groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in (0.1, 0.7)]
    optimizer = getattr(torch.optim, kind)(groups)
    scheduler = SCHEDULES[name](torch.optim.lr_scheduler, optimizer)
    history = []
    for at, epoch in enumerate(epochs):
        history.append(plain(torch, [scheduler.get_last_lr(), optimizer.state_dict()["param_groups"]]))
        optimizer.step()
        scheduler.step(*([math.cos(at)] if "plateau" in name else [] if epoch is None else [epoch]))
    return [history, plain(torch, scheduler.state_dict())]


def resumed_run(torch, name):
    """A schedule that is built anew, by `last_epoch`, over an optimizer that has been running.

    PyTorch's run is left unbroken, because resuming there repeats a change that falls on the first step.
    """
    module = torch.optim.lr_scheduler
    optimizer, history = torch.optim.SGD([torch.zeros(1)], lr=0.1), []
    for last_epoch in (-1, 3):
        if last_epoch == -1 or torch.__name__ == "penlight":
            scheduler = getattr(module, name)(optimizer, *RESUMED[name], last_epoch=last_epoch)
        for _ in range(4):
            history.append(scheduler.get_last_lr())
            optimizer.step()
            scheduler.step()
    return history


LAYERS = [
    ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 3, "bias": False}),
    ("GRU", {"num_layers": 2, "bidirectional": True}),
    ("RNN", {"num_layers": 2, "nonlinearity": "relu"}),
    ("RNN", {"bidirectional": True}),
]


def layer_run(torch, name, options, packed):
    layer, utils = getattr(torch.nn, name)(4, 5, **options), torch.nn.utils.rnn
    for at, param in enumerate(layer.parameters()):
        param.data = wave(torch, param.shape, at) / 2
    source = wave(torch, (4, 4, 4), 0.5).requires_grad_()
    input = utils.pack_padded_sequence(source, [2, 4, 1, 3], layer.batch_first, False) if packed else source
    output, state = layer(input, layer(input)[1])
    output = utils.pad_packed_sequence(output, layer.batch_first, -1.0, 5)[0] if packed else output
    results = [output, *(state if name == "LSTM" else [state])]
    sum((result * wave(torch, result.shape, 2)).sum() for result in results).backward()
    grads = [[key, param.grad] for key, param in layer.named_parameters()]
    return plain(torch, [repr(layer), results, output.stride(), source.grad, grads])


RUNS = {
    **{
        f"optimizer-{name}-{at}-{dtype}": (optimizer_run, name, options, dtype)
        for at, (name, options) in enumerate(OPTIMIZERS)
        for dtype in DTYPES
        if (name, dtype) != ("Adafactor", "complex64")
    },
    "lbfgs-fixed": (lbfgs_run, {"lr": 0.5, "max_iter": 5, "history_size": 3}),
    "lbfgs-searching": (lbfgs_run, {"max_iter": 5, "max_eval": 50, "line_search_fn": "strong_wolfe"}),
    **{
        f"schedule-{name}-{kind}": (schedule_run, name, kind)
        for name in SCHEDULES
        for kind in ("SGD", "Adam")
    },
    **{f"jumps-{name}": (schedule_run, name, "SGD", (4, 1, 12, None, 6, 0, 2)) for name in JUMPING},
    **{f"resumed-{name}": (resumed_run, name) for name in RESUMED},
    "fractional-epochs": (schedule_run, "longer-restarts", "SGD", (0.5, 2.25, 7.75, 1.5, None, None)),
    **{
        f"layer-{name}-{at}-{'packed' if packed else 'padded'}": (layer_run, name, options, packed)
        for at, (name, options) in enumerate(LAYERS)
        for packed in (False, True)
    },
}
