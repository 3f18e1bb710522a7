"""The settings that layers have gained over PyTorch's releases, for modules that were pickled before.

Each takes the value with which the layer computes what it did then. That is not always today's default.
"""

from __future__ import annotations

from typing import Any

import penlight
from penlight.nn import functional as F
from penlight.nn.modules._members import TABLES

State = dict[str, Any]


def _edge_padding(state: State) -> tuple[int, ...]:
    if "_padding_repeated_twice" in state:
        return state["_padding_repeated_twice"]
    if state["padding_mode"] == "circular":  # its padding was the total of both sides
        return tuple(side for total in reversed(state["padding"]) for side in ((total + 1) // 2, total // 2))
    return penlight.nn.modules.conv._edge_padding(state["padding"], state["kernel_size"], state["dilation"])


def _reduction(state: State) -> str:
    averaged, reduced = (state.get(flag) in (None, True) for flag in ("size_average", "reduce"))
    return ("mean" if averaged else "sum") if reduced else "none"


def _rnn_weight_names(state: State) -> list[list[str]]:
    kinds = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][: 4 if state["bias"] else 2]
    suffixes = ["", "_reverse"] if state["bidirectional"] else [""]
    layers = range(state["num_layers"])
    return [[f"{kind}_l{layer}{suffix}" for kind in kinds] for layer in layers for suffix in suffixes]


# By the name of a class or its base. A function gives the value from the rest of the state.
_GAINED: dict[str, State] = {
    "_ConvNd": {"padding_mode": "zeros", "_reversed_padding_repeated_twice": _edge_padding},
    **{name: {"divisor_override": None} for name in ("AvgPool1d", "AvgPool2d")},
    "AvgPool3d": {"padding": 0, "ceil_mode": False, "count_include_pad": True, "divisor_override": None},
    "_BatchNorm": {"track_running_stats": True},
    "_InstanceNorm": {"track_running_stats": lambda state: state.get("use_running_stats", False)},
    **{name: {"dim": None} for name in ("Softmax", "Softmin", "LogSoftmax")},
    **{name: {"inplace": False} for name in ("Hardsigmoid", "Hardswish", "AlphaDropout")},
    "GELU": {"approximate": "none"},
    "PReLU": {"init": 0.25},
    "Embedding": {"sparse": False},
    "EmbeddingBag": {"sparse": False, "include_last_offset": False, "padding_idx": None},
    "PairwiseDistance": {"keepdim": True},
    "UpsamplingNearest2d": {"mode": "nearest"},
    "UpsamplingBilinear2d": {"mode": "bilinear"},
    "Upsample": {
        "align_corners": lambda state: True if state["mode"].endswith("linear") else None,
        "recompute_scale_factor": None,
    },
    "_Loss": {"reduction": _reduction},
    "NLLLoss": {"ignore_index": -100},
    "CrossEntropyLoss": {"ignore_index": -100, "label_smoothing": 0.0},
    "BCEWithLogitsLoss": {"pos_weight": None},
    "PoissonNLLLoss": {"eps": 1e-8},
    "KLDivLoss": {"log_target": False},
    "SmoothL1Loss": {"beta": 1.0},
    "CTCLoss": {"zero_infinity": False},
    "RNNBase": {"proj_size": 0, "_all_weights": _rnn_weight_names},
    "RNN": {"nonlinearity": lambda state: state["mode"].removeprefix("RNN_").lower()},
    "MultiheadAttention": {
        "_qkv_same_embed_dim": True,
        "batch_first": False,
        **dict.fromkeys(("kdim", "vdim"), lambda state: state["embed_dim"]),
        **dict.fromkeys(("q_proj_weight", "k_proj_weight", "v_proj_weight")),
    },
    **{
        name: {"activation": lambda state: F.relu, "norm_first": False}
        for name in ("TransformerEncoderLayer", "TransformerDecoderLayer")
    },
    "TransformerEncoder": {"enable_nested_tensor": False, "use_nested_tensor": False, "mask_check": True},
    "Transformer": {"batch_first": False},
    "ParameterList": {"_size": lambda state: len(state["_parameters"])},
    "ParameterDict": {"_keys": lambda state: dict.fromkeys(state["_parameters"])},
}


def add_later_settings(kind: type, state: State, is_early: bool) -> None:
    """Completes the attributes of a module of this class. `is_early` means from before PyTorch 1.6."""
    ours = [cls.__name__ for cls in kind.__mro__ if cls.__module__.startswith(("penlight.nn.", "torch.nn."))]
    for name in ours:
        for setting, value in _GAINED.get(name, {}).items():
            if setting in state or hasattr(kind, setting) or any(setting in state[t] for t in TABLES):
                continue
            try:
                state[setting] = value(state) if callable(value) else value
            except KeyError:  # a subclass that never called the layer's constructor
                continue
    if "_Loss" in ours and state.get("reduction") == "elementwise_mean":  # as PyTorch 0.4.1 spelt it
        state["reduction"] = "mean"
    if is_early and "_NormBase" in ours and "num_batches_tracked" not in state | state["_buffers"]:
        state["_buffers"]["num_batches_tracked"] = penlight.tensor(0, device="cpu")
