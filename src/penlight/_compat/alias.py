"""Makes `torch` mean penlight, by putting a directory with a `torch` package and its metadata on the path."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

import penlight
from penlight._compat.conclusions import libraries_without_torch
from penlight._compat.finder import alias_modules

# The metadata is an .egg-info directory because the build backend drops any .dist-info from a wheel.
SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def export_to_children() -> None:
    """Puts the alias first on the path of every Python that this process starts."""
    if os.pathsep in SITE:
        raise RuntimeError(
            f"PYTHONPATH cannot name {SITE}; install penlight in a path with no {os.pathsep!r}"
        )
    inherited = os.environ.get("PYTHONPATH")
    others = [entry for entry in inherited.split(os.pathsep) if entry != SITE] if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([SITE, *others])


def install_as_torch() -> None:
    """Makes `import torch` yield penlight from now on, in this process and in those that it starts.

    Call it before importing PyTorch or any library that looks for it. Calling it again does nothing.
    """
    present = sys.modules.get("torch")
    if present is not None and present is not penlight:
        raise RuntimeError(
            f"install_as_torch: PyTorch is already imported ({present!r}), and a process has only one "
            "`torch`; restart Python or the notebook's kernel, and call install_as_torch() first"
        )
    if SITE not in sys.path:
        # Programs read sys.path[0] as their own directory, so it stays first unless it holds a rival.
        sys.path.insert(0 if PathFinder.find_spec("torch", sys.path[:1]) else 1, SITE)
        # The caller may have looked for PyTorch itself, to decide on this call.
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if present is None and (misled := sorted(libraries_without_torch() - {caller})):
            sys.path.remove(SITE)
            raise RuntimeError(
                f"install_as_torch: {' and '.join(misled)} found no `torch` when imported, and will not look "
                "again; restart Python or the notebook's kernel, and call install_as_torch() first"
            )
    export_to_children()
    alias_modules()
