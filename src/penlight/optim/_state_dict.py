"""An optimizer's state to and from the form that checkpoints hold, where numbers stand for parameters."""

from __future__ import annotations

from collections import defaultdict

from penlight import Tensor, dtype, float32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Groups = list[dict[str, Any]]


def pack(state: dict[Any, Any], groups: Groups) -> dict[str, Any]:
    numbers: dict[Tensor, int] = {}
    for number, param in enumerate(param for group in groups for param in group["params"]):
        numbers.setdefault(param, number)
    packed_groups = []
    for group in groups:
        options = {name: value for name, value in group.items() if name != "params"}
        packed_groups.append({**options, "params": [numbers[param] for param in group["params"]]})
    packed = {numbers[key] if isinstance(key, Tensor) else key: value for key, value in state.items()}
    return {"state": packed, "param_groups": packed_groups}


def unpack(state_dict: dict[str, Any], groups: Groups) -> tuple[defaultdict[Any, Any], Groups]:
    """New state and groups for the parameters of `groups`. They share nothing with `state_dict`."""
    from copy import deepcopy

    saved_groups = deepcopy(state_dict["param_groups"])
    saved_sizes, sizes = ([len(group["params"]) for group in each] for each in (saved_groups, groups))
    if saved_sizes != sizes:
        raise ValueError(
            f"the saved state has groups of {saved_sizes} parameters, but this optimizer has {sizes}; "
            "build it from the same parameters, grouped in the same way"
        )
    params: dict[Any, Tensor] = {}
    for saved, group in zip(saved_groups, groups):
        params.update(zip(saved["params"], group["params"]))
        saved["params"] = group["params"]
        if "param_names" in group:
            saved.setdefault("param_names", group["param_names"])

    state: defaultdict[Any, Any] = defaultdict(dict)
    for key, value in state_dict["state"].items():
        if key in params:
            state[params[key]] = _copied_for(params[key], value)
        else:
            state[key] = deepcopy(value)
    return state, saved_groups


def _dtype_for(param: Tensor, value: Tensor) -> dtype:
    """The parameter's, unless the state was kept in another on purpose: wider than half, or another kind."""
    if not (param.is_floating_point() and value.is_floating_point()):
        return value.dtype
    return float32 if param.element_size() < 4 <= value.element_size() else param.dtype


def _copied_for(param: Tensor, value: Any, name: Any = None) -> Any:
    """A deep copy whose tensors suit the parameter's dtype and device. A count of steps stays as it is."""
    from copy import deepcopy

    if isinstance(value, Tensor):
        if name == "step":
            return value.detach().clone()
        return value.detach().to(device=param.device, dtype=_dtype_for(param, value), copy=True)
    if isinstance(value, dict):
        return {key: _copied_for(param, item, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied_for(param, item) for item in value)
    return deepcopy(value)


def value_for(param: Tensor, value: Tensor, param_id: int, param_groups: Groups, key: Any = None) -> Tensor:
    """An entry of a saved state as loading leaves it."""
    return _copied_for(param, value, key)
