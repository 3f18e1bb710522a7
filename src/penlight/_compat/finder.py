"""The import hook under which `torch.X` and `penlight.X` are one module object.

A module is only ever executed under its penlight name, and gains its torch name as soon as it has loaded.
Waiting for the first `import torch.a.b` would not do: Python would then bind `b` in the package again, and
replace a function that shares its module's name, as `autograd.gradcheck` does.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

import penlight
from penlight._names import pickled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, FrameType
    from typing import Any

_PICKLED_BY_NAME = (type, FunctionType, type(penlight.add), type(penlight.Tensor.sum))


def _torch_name(name: str) -> str:
    return "torch" + name.removeprefix("penlight").removeprefix("torch")


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "penlight"


def _rename(value: Any, home: str) -> None:
    try:
        value.__module__ = home
    except (TypeError, AttributeError):  # a native class
        return
    for member in vars(value).values() if isinstance(value, type) else ():
        # A scheduler holds one of its static methods, which is found through the class.
        function = member.__func__ if type(member) is staticmethod else None
        if type(function) is FunctionType and function.__qualname__.startswith(f"{value.__qualname__}."):
            function.__module__ = home


def _loaded_members(namespace: Any) -> Any:
    """`vars` would have a lazy package load the others too."""
    is_module = isinstance(namespace, ModuleType)
    return vars(ModuleType)["__dict__"].__get__(namespace) if is_module else vars(namespace)


def _rename_members(namespace: Any) -> None:
    """Makes classes and functions say that they live in `torch`, so that PyTorch opens any pickle of them."""
    for value in list(_loaded_members(namespace).values()):
        if issubclass(type(value), _PICKLED_BY_NAME) and _is_ours(value):
            _rename(value, _torch_name(value.__module__))


def _give_torch_name(name: str, module: ModuleType) -> None:
    sys.modules[_torch_name(name)] = module
    # As for a package, Python then asks the finder for what it lacks.
    _loaded_members(module).setdefault("__path__", [])
    _rename_members(module)


class _MovedLoader:
    """Makes a module that only PyTorch's pickles name, whose members penlight has elsewhere."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        home = import_module(pickled.HOMES[name])

        def member(wanted: str) -> Any:
            if wanted.startswith("__"):
                raise AttributeError(wanted)
            return getattr(home, pickled.name_at_home(name, wanted))

        vars(module)["__getattr__"] = member


class _TwoNameLoader:
    """Loads a penlight module with its own loader, then enters it under its torch name too."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        name = self._spec.name
        _give_torch_name(name, sys.modules.get(name, module))


class _AliasLoader:
    """Answers a torch name with the penlight module.

    Python stamps the torch name on a blank module, then takes whatever has replaced it in sys.modules.
    """

    def __init__(self, real: ModuleSpec) -> None:
        self._real: Any = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        sys.modules[blank.__name__] = import_module(self._real.name)

    def get_code(self, name: str) -> CodeType | None:
        """What `python -m torch.X` runs."""
        return self._real.loader.get_code(self._real.name)


def _asker() -> tuple[FrameType | None, set[str]]:
    """The code that is looking for a module, and the functions of importlib between it and the finder."""
    frame: FrameType | None = sys._getframe(3)
    steps = set()
    while frame and frame.f_globals.get("__name__") in ("importlib._bootstrap", "_frozen_importlib"):
        steps.add(frame.f_code.co_name)
        frame = frame.f_back
    return frame, steps


def _keep_mpi_unstarted() -> None:
    """Lightning starts MPI to see if it has a launcher. MPI starts only once, so the ranks could not meet.

    Without a launcher the answer is no, which Lightning also concludes from an ImportError.
    """
    frame = _asker()[0]
    asker = frame and f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
    is_launched = any(name.startswith(("PMI_", "PMIX_", "OMPI_COMM_", "PALS_")) for name in os.environ)
    if asker and asker.endswith("fabric.plugins.environments.mpi.detect") and not is_launched:
        raise ImportError("no MPI launcher started this process, so MPI is left for torch.distributed")


def _explain_absence(name: str) -> None:
    """Raises if the name is being imported. `importlib.util.find_spec` only probes, and must get None."""
    from opcode import opname

    frame, steps = _asker()
    owner, _, member = _torch_name(name).rpartition(".")
    advice = (
        "`torch` is penlight here, which does not provide it. If the program can do without it, catch the "
        "ImportError; if not, it needs PyTorch. `penlight check PROGRAM` lists all that it lacks"
    )
    if "_handle_fromlist" in steps and frame and opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_NAME":
        raise ImportError(f"cannot import name {member!r} from {owner!r}: {advice}", name=owner)
    if "_find_and_load_unlocked" in steps and name.startswith("torch."):
        raise ModuleNotFoundError(f"No module named {name!r}: {advice}", name=name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "mpi4py.MPI":
            _keep_mpi_unstarted()
        if not name.startswith(("torch.", "penlight.")):
            return None
        is_alias = name.startswith("torch.")
        spec = self._alias_spec(name, path) if is_alias else self._real_spec(name, path)
        if spec is None:
            _explain_absence(name)
        elif not is_alias and spec.loader is not None:
            spec.loader = _TwoNameLoader(spec)  # type: ignore[assignment]
        return spec

    def _real_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _alias_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        real_name = "penlight" + name.removeprefix("torch")
        real = self._real_spec(real_name, path)
        if real is None and real_name in sys.modules:  # made by its package, with no file of its own
            real = ModuleSpec(real_name, None)
        if real is None and name in pickled.HOMES:
            return ModuleSpec(name, _MovedLoader())  # type: ignore[arg-type]
        if real is None:
            return None
        spec = ModuleSpec(name, _AliasLoader(real), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec


_FINDER = _Finder()


def alias_modules() -> None:
    """Gives every penlight module, loaded already or later, its torch name."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "penlight":
            _give_torch_name(name, module)
    _rename_members(penlight.Tensor)
    penlight.__name__ = "torch"  # Pyro asserts it
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # transformers would fetch code that links to libtorch
    # PyTorch's pickles look in its native module for these.
    vars(penlight._C).update(Generator=penlight.Generator, _VariableFunctionsClass=penlight)
