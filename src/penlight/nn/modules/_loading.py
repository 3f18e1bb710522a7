"""Loads a state dict as one transaction, and explains what does not fit."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.overrides import has_torch_function, is_tensor_like
from penlight._ops.shape.strided import Placement
from penlight.nn.modules._conversion import policy, swap_into
from penlight.nn.modules._members import stored_modules
from penlight.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, State, _IncompatibleKeys
from penlight.nn.parameter import Parameter, is_lazy

Slot = tuple[State, str]

ASSIGN = "assign_to_params_buffers"
TRANSACTION = "penlight_transaction"
FORMER_NAMES = {"running_variance": "running_var"}
COMPILED_CHILD = "_orig_mod"
MOST_KEYS_EXPLAINED = 20


class Transaction:
    """The writes of one load.

    They wait for `commit`, which needs no extra memory. Where user code takes part in the load it expects to
    see each write at once, so there they happen at once, and the old values are kept for `roll_back`.
    """

    def __init__(self, modules: list[Any], deferred: bool) -> None:
        self.deferred = deferred
        self.pending: list[Callable[[], object]] = []
        self.undo: list[Callable[[], object]] = []
        self.tied: dict[tuple[int, str], list[Slot]] = {}
        self.storages: set[penlight.UntypedStorage] = set()
        holders: dict[int, list[Slot]] = {}
        for module in modules:
            for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
                if tensor is not None:
                    slots = self.tied[id(module), name] = holders.setdefault(id(tensor), [])
                    slots.append((module, name))
                    if not is_lazy(tensor):
                        self.storages.add(tensor.untyped_storage())

    def copy(self, target: Tensor, source: Tensor) -> None:
        if source.untyped_storage() in self.storages and (
            source.layout is not penlight.strided or not source.is_set_to(target)
        ):
            source = source.detach().clone()  # another write of this load may change it
        if self.deferred:
            return self.pending.append(lambda: target.copy_(source))
        with penlight.no_grad():
            before = target.clone()
            target.copy_(source)
        self.undo.append(lambda: target.copy_(before))

    def assign(self, module: State, name: str, old: Tensor, new: Tensor) -> None:
        """Puts `new` in every place that holds the same tensor as `module.name`."""
        slots = self.tied.get((id(module), name), [(module, name)])

        def put(tensor: Tensor) -> None:
            for owner, key in slots:
                setattr(owner, key, tensor)

        self.replace(put, old, new)

    def swap(self, target: Tensor, source: Tensor, assign: bool) -> None:
        """Keeps the object `target`, and gives it what its `module_load` makes of `source`."""
        with penlight.no_grad():
            former, loaded = target.detach(), target.detach() if assign else target.clone()
            self.replace(lambda values: swap_into(target, values), former, loaded.module_load(source, assign))

    def replace(self, put: Callable[[Any], object], old: Any, new: Any) -> None:
        if self.deferred:
            return self.pending.append(lambda: put(new))
        put(new)
        self.undo.append(lambda: put(old))

    def commit(self) -> None:
        with penlight.no_grad():
            for write in self.pending:
                write()

    def roll_back(self) -> None:
        with penlight.no_grad():
            for restore in reversed(self.undo):
                restore()


def _runs_user_code(module: State) -> bool:
    kind = type(module)
    return bool(
        module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or kind.set_extra_state is not State.set_extra_state
        or not getattr(module._load_from_state_dict, "__module__", "").startswith("penlight.")
    )


def _outgrows_storage(tensor: Tensor) -> bool:
    return (
        Placement.of(tensor).end * tensor.element_size() > tensor.untyped_storage().nbytes()
        and tensor.numel() > 0
        and not tensor._is_wrapper()
    )


def _read(source: Any, target: Tensor) -> Any:
    """The values of an object that stands for a tensor, such as one on disk. Others come back unchanged.

    It is read before any write, so that a failure to read it changes nothing.
    """
    if isinstance(source, Tensor) or not (is_tensor_like(source) and hasattr(source, "shape")):
        return source
    device = "cpu" if target.is_meta else target.device
    values = penlight.empty(source.shape, dtype=target.dtype, device=device)
    with penlight.no_grad():
        values.copy_(source)
    return values


def _misfit(target: Tensor, source: object, assign: bool) -> str | None:
    if not isinstance(source, Tensor):
        return f"needs a tensor, but the state has {type(source).__name__}"
    if is_lazy(source) or is_lazy(target):
        return None if is_lazy(source) == is_lazy(target) else "is uninitialised on one side only"
    if source.shape != target.shape:
        return f"size mismatch: {tuple(source.shape)} in the state, {tuple(target.shape)} in the module"
    if assign:
        if target.requires_grad and not (source.is_floating_point() or source.is_complex()):
            return f"needs gradients, which a {source.dtype} tensor cannot have"
    elif source.layout is not target.layout:
        return f"is in {source.layout} in the state, but in {target.layout} in the module; pass assign=True"
    elif source.is_meta and not target.is_meta:
        return "is on the meta device in the state, so it has no values to copy"
    elif _outgrows_storage(source) or _outgrows_storage(target):
        return "has a storage that was shrunk or released, so its values cannot be copied"
    elif target.is_inference() and not penlight.is_inference_mode_enabled():
        return "was made under inference_mode, so it cannot be written outside it; pass assign=True"
    elif target.layout is penlight.strided and target._overlaps_itself():
        return "has elements that share memory in the module, so it cannot be written; pass assign=True"
    return None


def _adopted(target: Tensor, source: Tensor) -> Tensor:
    if not isinstance(target, Parameter):
        return source.detach() if isinstance(source, Parameter) else source
    if isinstance(source, Parameter) and source.requires_grad == target.requires_grad:
        return source
    return Parameter(source, target.requires_grad)


def load_own_entries(
    module: State, state: Mapping[str, Any], prefix: str, metadata: dict[str, Any], errors: list[str]
) -> tuple[list[str], list[str]]:
    """Loads what belongs to `module` itself. Returns the missing and the unexpected keys."""
    transaction = metadata.get(TRANSACTION) or Transaction([], deferred=False)
    assign = metadata.get(ASSIGN, False)
    known = []
    for name, target in module._persistent_tensors():
        known.append(name)
        if (key := prefix + name) not in state:
            continue
        source = state[key] if assign else _read(state[key], target)
        if isinstance(source, Tensor) and not is_lazy(target) and (target.shape, source.shape) == ((), (1,)):
            source = source[0]  # files from before 0-d tensors existed
        if fault := _misfit(target, source, assign):
            errors.append(f"'{key}' {fault}")
        elif policy.swap and not is_lazy(target) and (assign or has_torch_function((target, source))):
            transaction.swap(target, source, assign)
        elif assign:
            transaction.assign(module, name, target, source if is_lazy(source) else _adopted(target, source))
        elif not is_lazy(target):
            if target.is_meta and not source.is_meta:
                _warn(f"'{key}' is on the meta device, so loading into it does nothing; pass assign=True")
            transaction.copy(target, source)
    if type(module).set_extra_state is not State.set_extra_state:
        known.append(_EXTRA_STATE_KEY_SUFFIX)
        if prefix + _EXTRA_STATE_KEY_SUFFIX in state:
            module.set_extra_state(state[prefix + _EXTRA_STATE_KEY_SUFFIX])

    def is_expected(name: str) -> bool:
        child, dot, _ = name.partition(".")
        return child in module._modules if dot else name in known

    missing = [prefix + name for name in known if prefix + name not in state]
    return missing, [key for key in state if key.startswith(prefix) and not is_expected(key[len(prefix) :])]


def _warn(message: str) -> None:
    import warnings

    warnings.warn(f"load_state_dict: {message}", stacklevel=5)


def _path_in(root: State, path: str) -> str:
    """A dotted path with `_orig_mod` just where `root` has a compiled module, and nowhere else."""
    module: Any = root
    parts = []
    for name in [*(name for name in path.split(".") if name not in ("", COMPILED_CHILD)), None]:
        while module is not None and COMPILED_CHILD in module._modules:
            parts.append(COMPILED_CHILD)
            module = module._modules[COMPILED_CHILD]
        if name is not None:
            parts.append(name)
            module = None if module is None else module._modules.get(name)
    return ".".join(parts)


def _with_paths_of(root: State, entries: Mapping[str, Any], are_modules: bool) -> dict[str, Any]:
    """Keys that would come to one path are left for the load to report. Of modules, the inner counts."""
    moved = {_path_in(root, key): value for key, value in entries.items()}
    return moved if are_modules or len(moved) == len(entries) else dict(entries)


def _with_present_names(root: State, state: Mapping[str, Any]) -> OrderedDict[str, Any]:
    """A copy of `state` with former names of buffers replaced, where the module knows only the new."""
    entries = OrderedDict(state)
    former = [key for key in entries if key.rpartition(".")[2] in FORMER_NAMES]
    buffers = dict(root.named_buffers(remove_duplicate=False)) if former else {}
    renamed = {}
    for key in former:
        path, dot, name = key.rpartition(".")
        present = path + dot + FORMER_NAMES[name]
        if present in buffers and key not in buffers and present not in entries:
            entries[present] = entries.pop(key)
            renamed[name] = FORMER_NAMES[name]
    for name, present in renamed.items():
        _warn(f"the state's '{name}' is loaded as '{present}'")
    return entries


def _visit(
    module: State,
    entries: dict[str, Any],
    prefix: str,
    metadata: Callable[[str], dict[str, Any]],
    keys: _IncompatibleKeys,
    errors: list[str],
) -> None:
    module._load_from_state_dict(
        entries, prefix, metadata(prefix[:-1]), True, keys.missing_keys, keys.unexpected_keys, errors
    )
    for name, child in module._modules.items():
        if child is not None:
            inner = f"{prefix}{name}."
            below = {key: value for key, value in entries.items() if key.startswith(inner)}
            _visit(child, below, inner, metadata, keys, errors)
    for hook in [*module._load_state_dict_post_hooks.values()]:
        if hook(module, keys) is not None:
            raise AssertionError("a load_state_dict post-hook must return None; edit the keys in place")


def load(root: State, state: Mapping[str, Any], strict: bool, assign: bool) -> _IncompatibleKeys:
    if not isinstance(state, Mapping):
        hint = "; pass its state_dict()" if isinstance(state, State) else ""
        raise TypeError(
            f"load_state_dict: needs a mapping from names to tensors, not {type(state).__name__}{hint}"
        )
    for key in state:
        if not isinstance(key, str):
            raise TypeError(f"load_state_dict: keys must be strings, but the state has {key!r}")
    versions = getattr(state, "_metadata", None) or {}
    modules = stored_modules(root)
    if any(COMPILED_CHILD in each for each in (*state, *(module._modules for module in modules))):
        state, versions = _with_paths_of(root, state, False), _with_paths_of(root, versions, True)
    transaction = Transaction(modules, deferred=not any(map(_runs_user_code, modules)))
    keys, errors = _IncompatibleKeys([], []), list[str]()
    options = {ASSIGN: assign, TRANSACTION: transaction}
    entries = _with_present_names(root, state)
    entries._metadata = versions  # type: ignore[attr-defined]
    try:
        _visit(root, entries, "", lambda path: {**versions.get(path, {}), **options}, keys, errors)
        if strict and (faults := _explain(*keys) + errors):
            raise _failure(root, "so no tensor was changed", faults)
    except BaseException:
        transaction.roll_back()
        raise
    transaction.commit()
    if errors:  # programs catch this, to keep a backbone under a head of another size
        raise _failure(root, "and only the entries that do were loaded", errors)
    return keys


def _failure(root: State, outcome: str, faults: list[str]) -> RuntimeError:
    heading = f"load_state_dict: the state does not fit {type(root).__name__}, {outcome}:"
    return RuntimeError("\n  ".join([heading, *faults]))


def _common_prefix(longer: list[str], shorter: list[str]) -> str | None:
    """The prefix whose removal turns most keys of `longer` into keys of `shorter`, if there is one."""
    wanted = set(shorter)
    found = [
        key[: at + 1]
        for key in longer
        for at in range(len(key))
        if key[at] == "." and key[at + 1 :] in wanted
    ]
    best = max(dict.fromkeys(found), key=found.count, default=None)
    return best if best and 2 * found.count(best) > len(longer) else None


def _explain(missing: list[str], unexpected: list[str]) -> list[str]:
    lines = []
    for kind, keys in (("missing", missing), ("unexpected", unexpected)):
        if keys:
            rest = len(keys) - MOST_KEYS_EXPLAINED
            listed = ", ".join(map(repr, keys[:MOST_KEYS_EXPLAINED]))
            lines.append(f"{kind} keys: {listed}" + (f" and {rest} more" if rest > 0 else ""))
    if prefix := _common_prefix(unexpected, missing):
        cause = ", as DataParallel and DistributedDataParallel write them" if prefix == "module." else ""
        remedy = f"{{key.removeprefix({prefix!r}): value for key, value in state.items()}}"
        return [*lines, f"the state's keys have the extra prefix {prefix!r}{cause}; load {remedy}"]
    if prefix := _common_prefix(missing, unexpected):
        return [
            *lines,
            f"the state's keys lack the prefix {prefix!r}; load it into the child {prefix[:-1]!r}",
        ]
    if missing and unexpected:
        import difflib

        for key in unexpected[:MOST_KEYS_EXPLAINED]:
            for nearest in difflib.get_close_matches(key, missing, n=1, cutoff=0.5):
                lines.append(f"the missing key nearest to {key!r} is {nearest!r}")
    return lines
