"""One layer of each kind that can be quantised. Both penlight and PyTorch run this file."""

QCONFIGS = ("default", "per-tensor", "per-channel", "affine", "affine-per-channel", "float16")


def floats(torch, seed=0):
    nn = torch.nn
    torch.manual_seed(seed)
    model = nn.ModuleList(
        [
            nn.Linear(10, 21),
            nn.Linear(10, 3, bias=False),
            nn.LSTM(10, 6, 2, bidirectional=True),
            nn.GRU(10, 7, batch_first=True),
            nn.LSTMCell(10, 5),
            nn.GRUCell(10, 5),
            nn.RNNCell(10, 5, nonlinearity="relu"),
        ]
    )
    for parameter in model.parameters():
        parameter.data += 0.1  # so that an affine scheme has zero points
    return model


def quantized(torch, name, seed=0):
    q = torch.ao.quantization
    weight = {
        "default": q.default_dynamic_qconfig.weight,
        "per-tensor": q.default_weight_observer,
        "per-channel": q.default_per_channel_weight_observer,
        "affine": q.MinMaxObserver.with_args(dtype=torch.qint8),
        "affine-per-channel": q.PerChannelMinMaxObserver.with_args(dtype=torch.qint8),
        "float16": q.float16_dynamic_qconfig.weight,
    }[name]
    return q.quantize_dynamic(
        floats(torch, seed), {"": q.QConfig(q.default_dynamic_qconfig.activation, weight)}
    )


def flat(value):
    return [each for part in value for each in flat(part)] if isinstance(value, tuple | list) else [value]


def outputs(torch, model):
    x = torch.arange(120.0).sin().view(4, 3, 10) + 0.3
    with torch.no_grad():
        return flat([layer(x if at < 4 else x[0]) for at, layer in enumerate(model)])


def weights(model):
    return [
        model[0].weight(),
        model[1].weight(),
        *(w for layer in model[2:] for w in layer.get_weight().values()),
    ]
