"""Published models and weights, kept in the folder where PyTorch keeps them."""

from __future__ import annotations

import builtins
import hashlib
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse as urlparse
from urllib.request import Request, urlopen

from tqdm import tqdm

from penlight._names.discovery import submodule
from penlight.hub import _github, _hubconf
from penlight.serialization import load as _load
from penlight.serialization._archive import unpack_only_file
from penlight.serialization._atomic import replacing

__all__ = ["download_url_to_file", "get_dir", "help", "list", "load", "load_state_dict_from_url", "set_dir"]

ENV_TORCH_HOME, ENV_XDG_CACHE_HOME, DEFAULT_CACHE_DIR = "TORCH_HOME", "XDG_CACHE_HOME", "~/.cache"
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # in `resnet18-bfd8deac.pth`, the start of the file's SHA-256
_CHUNK = 1 << 17
_chosen_dir: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get(ENV_XDG_CACHE_HOME, DEFAULT_CACHE_DIR)
    return os.path.expanduser(os.environ.get(ENV_TORCH_HOME, os.path.join(cache, "torch")))


def get_dir() -> str:
    """The folder of downloads: the one from `set_dir`, or `hub` in `$TORCH_HOME` or `~/.cache/torch`."""
    return _chosen_dir or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Sets the folder of downloads."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Fetches a file. `dst` changes only if all of it comes, and its SHA-256 starts with `hash_prefix`."""
    digest, received = hashlib.sha256(), 0
    request = Request(url, headers={"User-Agent": "penlight.hub"})
    with urlopen(request) as response, replacing(os.path.expanduser(dst)) as file:
        announced = response.headers.get("Content-Length", "")
        size = int(announced) if announced.isdigit() else None
        with tqdm(total=size, disable=not progress, unit="B", unit_scale=True, unit_divisor=1024) as bar:
            while chunk := response.read(_CHUNK):
                file.write(chunk)
                digest.update(chunk)
                received += len(chunk)
                bar.update(len(chunk))
        if size is not None and received < size:
            raise ConnectionError(f"{url} broke off after {received} of {size} bytes; nothing was kept")
        if hash_prefix is not None and not digest.hexdigest().startswith(hash_prefix):
            raise RuntimeError(
                f"{url} has the hash {digest.hexdigest()}, not {hash_prefix}...; nothing was kept"
            )


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Loads a checkpoint, which is downloaded into `model_dir` unless it is there already.

    It may be the only file in a zip archive.
    With `check_hash`, a download must have the hash in its name, which reads `NAME-HASH.EXTENSION`.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = file_name or os.path.basename(urlparse(url).path)
    if not name:
        raise ValueError(f"{url} names no file; give a file_name")
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        if check_hash and not (named_hash and named_hash[1]):
            print(f"{name} has no hash in its name, so it cannot be checked", file=sys.stderr)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    with tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as unpacked:
        is_zipped = unpack_only_file(path, unpacked)
        unpacked.seek(0)
        return _load(unpacked if is_zipped else path, map_location, weights_only=weights_only)


def _get_cache_or_reload(
    github: str, force_reload: bool, trust_repo: Any, verbose: bool = True, skip_validation: bool = False
) -> str:
    download = partial(download_url_to_file, progress=False)
    options = {"reload": force_reload, "verbose": verbose, "validate": not skip_validation}
    return str(_github.checkout(github, Path(get_dir()), download, trust_repo=trust_repo, **options))


def _load_local(hubconf_dir: str | os.PathLike[str], model: str, /, *args: Any, **kwargs: Any) -> Any:
    with _hubconf.hubconf_in(hubconf_dir) as hubconf:
        return _hubconf.entry_point(hubconf, model)(*args, **kwargs)


def load(
    repo_or_dir: Any,
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: bool | str | None = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls the function `model` of a `hubconf.py`, in the repository `owner/name[:ref]` or a "local" folder.

    That runs the repository's code. `trust_repo` is True to trust it from now on, False to be asked, and
    "check" to be asked unless it is trusted already.
    """
    if source.lower() == "github":
        repo_or_dir = _get_cache_or_reload(repo_or_dir, force_reload, trust_repo, verbose, skip_validation)
    elif source.lower() != "local":
        raise ValueError(f"source is 'github' or 'local', not {source!r}")
    return _load_local(repo_or_dir, model, *args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    """The names that `load` takes for a repository. Finding them runs its code."""
    folder = _get_cache_or_reload(github, force_reload, trust_repo, verbose, skip_validation)
    with _hubconf.hubconf_in(folder) as hubconf:
        return _hubconf.entry_points(hubconf)


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
) -> str | None:
    """The docstring of an entry point. Finding it runs the repository's code."""
    folder = _get_cache_or_reload(github, force_reload, trust_repo, True, skip_validation)
    with _hubconf.hubconf_in(folder) as hubconf:
        return _hubconf.entry_point(hubconf, model).__doc__


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
