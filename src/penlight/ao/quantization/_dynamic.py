"""`quantize_dynamic`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import penlight
from penlight import nn
from penlight._quantized.kinds import qint8
from penlight.ao.quantization.qconfig import default_dynamic_qconfig, float16_dynamic_qconfig
from penlight.nn.modules._members import dotted
from penlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from penlight.nn.utils.prune import BasePruningMethod

Model = TypeVar("Model", bound=nn.Module)

_DEFAULT_LAYERS = (nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
_DEFAULT_QCONFIGS = {qint8: default_dynamic_qconfig, penlight.float16: float16_dynamic_qconfig}
_FORWARD_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)


def get_default_dynamic_quant_module_mappings() -> dict[type, type]:
    """The class that takes the place of each class of layer."""
    from penlight.ao.nn.quantized import dynamic

    mapping: dict[type, type] = {kind: getattr(dynamic, kind.__name__) for kind in _DEFAULT_LAYERS}
    return mapping | {NonDynamicallyQuantizableLinear: dynamic.Linear}


def _qconfigs(spec: Any, dtype: penlight.dtype) -> Mapping[Any, Any]:
    if isinstance(spec, Mapping):
        return spec
    if spec is not None and not isinstance(spec, set | frozenset):
        raise AttributeError(f"qconfig_spec is a set or a dict of names and types, not {type(spec).__name__}")
    if dtype not in _DEFAULT_QCONFIGS:
        if str(dtype).startswith("torch.quint"):
            raise NotImplementedError(f"{dtype} is for quantised embeddings, which penlight does not provide")
        raise (ValueError if spec is None else RuntimeError)(
            f"quantize_dynamic: dtype must be torch.qint8 or torch.float16, not {dtype}"
        )
    return dict.fromkeys(_DEFAULT_LAYERS if spec is None else spec, _DEFAULT_QCONFIGS[dtype])


def _kind(module: nn.Module) -> type:
    return type(module).__bases__[0] if "parametrizations" in module._modules else type(module)


def _chosen(
    module: nn.Module, path: str, qconfigs: Mapping[Any, Any], inherited: Any
) -> Iterator[tuple[nn.Module, str, Any]]:
    """The parent, the name and the qconfig of each module that has one."""
    for name, child in module._modules.items():
        if child is not None:
            qconfig = _qconfig_of(child, dotted(path, name), qconfigs, inherited)
            if qconfig is not None:
                yield module, name, qconfig
            yield from _chosen(child, dotted(path, name), qconfigs, qconfig)


def _qconfig_of(module: nn.Module, path: str, qconfigs: Mapping[Any, Any], inherited: Any) -> Any:
    """The module's own wins, then that of its name, of its type, and of its parent."""
    return getattr(module, "qconfig", qconfigs.get(path, qconfigs.get(_kind(module), inherited)))


def _computes_weight(hook: Any) -> bool:
    return hasattr(hook, "derived_name") or isinstance(hook, BasePruningMethod)


def _replacement(layer: Any, kind: Any, qconfig: Any) -> nn.Module:
    has_own = hasattr(layer, "qconfig")
    layer.qconfig = qconfig
    try:
        made = kind.from_float(layer)
    finally:
        if not has_own:
            del layer.qconfig
    for table in _FORWARD_HOOKS:
        hooks = getattr(layer, table).items()
        getattr(made, table).update((key, hook) for key, hook in hooks if not _computes_weight(hook))
    return made.eval()


def quantize_dynamic(
    model: Model,
    qconfig_spec: Any = None,
    dtype: penlight.dtype = qint8,
    mapping: Mapping[type, type] | None = None,
    inplace: bool = False,
) -> Model:
    """A model in evaluation mode whose linear and recurrent layers have weights of qint8 or float16.

    `qconfig_spec` chooses the layers below the root: a set of types and dotted names, or a dict from those to
    qconfigs, in which None spares a layer. `mapping` gives the class whose `from_float` replaces each type.
    """
    qconfigs = _qconfigs(qconfig_spec, dtype)
    if any(
        qconfigs.get(kind) is not None
        for kind in (nn.Embedding, nn.EmbeddingBag)
        if kind not in (mapping or ())
    ):
        raise NotImplementedError("quantize_dynamic: penlight does not provide quantised embeddings")
    mapping = get_default_dynamic_quant_module_mappings() if mapping is None else mapping
    if not inplace:
        model = copy.deepcopy(model)
    # Every layer is made before one is replaced, so an error leaves the model as it was.
    made: dict[tuple[int, int], nn.Module] = {}
    replacements = []
    for parent, name, qconfig in _chosen(model, "", qconfigs, _qconfig_of(model, "", qconfigs, None)):
        if _kind(layer := parent._modules[name]) in mapping:
            if (key := (id(layer), id(qconfig))) not in made:
                made[key] = _replacement(layer, mapping[_kind(layer)], qconfig)
            replacements.append((parent, name, made[key]))
    for parent, name, replacement in replacements:
        parent._modules[name] = replacement
    return model.eval()
