"""Copies of GitHub's repositories, and the list of those whose code the user has agreed to run."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

SITE, API = "https://github.com", "https://api.github.com"
_TRUSTED_OWNERS = ("facebookresearch", "facebookincubator", "pytorch", "fairinternal")  # as in PyTorch
_NAME = re.compile(r"([\w-]+)/([\w.-]+)(?::([^\s:\\]+))?", re.ASCII)
_PAGE = 100  # the most entries that the API gives at once
_PATIENCE = 60  # seconds

Download = Callable[[str, Path], None]


@dataclass(frozen=True)
class Repository:
    owner: str
    name: str
    ref: str  # a branch, a tag or a commit

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def folder(self) -> str:
        """In the cache, which PyTorch shares."""
        return f"{self.owner}_{self.name}_{self.ref.replace('/', '_')}"


def _parse(github: str) -> Repository:
    match = _NAME.fullmatch(os.fspath(github))
    if not match or {".", ".."} & {*re.split("[/:]", match[0])}:
        raise ValueError(
            f"a repository is named 'owner/name' or 'owner/name:ref', not {github!r}; "
            "for a folder, pass source='local'"
        )
    return Repository(*match.groups(""))


def _on_default_branch(repository: Repository, cache: Path) -> Repository:
    """That is `main` if there is one, and otherwise `master`. Offline, it is the one in the cache."""
    main, master = (replace(repository, ref=ref) for ref in ("main", "master"))
    try:
        urlopen(f"{SITE}/{repository}/tree/main/", timeout=_PATIENCE).close()
    except OSError as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return master
        if cached := next((each for each in (main, master) if (cache / each.folder).is_dir()), None):
            return cached
        if isinstance(error, HTTPError):
            raise
        reason = error.reason if isinstance(error, URLError) else error
        raise RuntimeError(
            f"{SITE} cannot be reached ({reason}), and {cache} has no copy of {repository}"
        ) from error
    return main


def _require_trust(repository: Repository, cache: Path, trust_repo: Any) -> None:
    """A copy in the cache counts as trusted, since it was when it was made."""
    listing, entry = cache / "trusted_list", f"{repository.owner}_{repository.name}"
    entries = listing.read_text(encoding="utf-8-sig") if listing.exists() else ""
    is_known = (
        entry in entries.split()
        or repository.owner in _TRUSTED_OWNERS
        or (cache / repository.folder).is_dir()
    )
    if trust_repo is False or not (trust_repo is True or is_known):
        try:
            answer = input(f"Loading from {repository} runs its code. Trust it, now and in future? (y/N) ")
        except EOFError:
            raise EOFError(
                f"nobody answered whether to trust {repository}; if you do, pass trust_repo=True"
            ) from None
        if answer.strip().lower() in ("n", "no", ""):
            raise RuntimeError(f"{repository} is not trusted, so nothing was loaded")
        if answer.strip().lower() not in ("y", "yes"):
            raise ValueError(f"{answer!r} is neither yes nor no, so nothing was loaded")
    if not is_known:
        with listing.open("a", encoding="utf-8") as file:
            file.write("\n" * (entries[-1:] not in ("", "\n")) + f"{entry}\n")


def _require_own_ref(repository: Repository) -> None:
    """GitHub serves a commit of anyone's fork under the original's name."""
    for kind in ("branches", "tags"):
        for page in count(1):
            request = Request(f"{API}/repos/{repository}/{kind}?per_page={_PAGE}&page={page}")
            request.add_header("Accept", "application/vnd.github+json")
            if token := os.environ.get("GITHUB_TOKEN", "").strip():
                request.add_unredirected_header("Authorization", f"token {token}")
            with urlopen(request, timeout=_PATIENCE) as response:
                refs = json.load(response)
            if any(
                ref["name"] == repository.ref or ref["commit"]["sha"].startswith(repository.ref)
                for ref in refs
            ):
                return
            if len(refs) < _PAGE:
                break
    raise ValueError(
        f"{repository.ref!r} is no branch or tag of {repository}, nor the commit of one. For a fork's "
        "commit, name the fork; for an older one that you have checked, pass skip_validation=True"
    )


def _download(repository: Repository, archive: Path, download: Download) -> None:
    base, ref = f"{SITE}/{repository}/zipball", quote(repository.ref)
    print(f"Downloading {base}/{ref}", file=sys.stderr)
    try:
        download(f"{base}/{ref}", archive)
    except HTTPError as error:
        if error.code != HTTPStatus.MULTIPLE_CHOICES:
            raise
        warnings.warn(
            f"{repository.ref!r} is a branch and a tag of {repository}; taking the branch", stacklevel=5
        )
        download(f"{base}/refs/heads/{ref}", archive)


def _unpack(archive: Path, target: Path) -> Path:
    """Returns the archive's one folder. A symbolic link becomes a plain file, so nothing leads out of it."""
    with zipfile.ZipFile(archive) as opened:
        paths = [PurePosixPath(name) for name in opened.namelist()]
        for path in paths:
            if (
                path.is_absolute()
                or not path.parts
                or ".." in path.parts
                or path.parts[0] != paths[0].parts[0]
            ):
                raise ValueError(f"the archive holds {str(path)!r}, outside its one folder; nothing was kept")
        opened.extractall(target)
    if not paths or not (target / paths[0].parts[0]).is_dir():
        raise ValueError("the archive holds no folder; nothing was kept")
    return target / paths[0].parts[0]


def checkout(
    github: str,
    cache: Path,
    download: Download,
    *,
    reload: bool,
    trust_repo: Any,
    verbose: bool,
    validate: bool,
) -> Path:
    """The folder of a trusted repository. An earlier copy stays until a new one is complete."""
    if not (isinstance(trust_repo, bool) or trust_repo in ("check", None)):
        raise ValueError(f"trust_repo is True, False or 'check', not {trust_repo!r}")
    repository = _parse(github)
    if not repository.ref:
        repository = _on_default_branch(repository, cache)
    cache.mkdir(parents=True, exist_ok=True)
    _require_trust(repository, cache, trust_repo)
    folder = cache / repository.folder
    if folder.is_dir() and not reload:
        if verbose:
            print(f"Using the copy in {folder}", file=sys.stderr)
        return folder
    if validate:
        _require_own_ref(repository)
    with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
        _download(repository, archive := Path(scratch, "archive.zip"), download)
        unpacked = _unpack(archive, Path(scratch, "new"))
        if reload and folder.is_dir():
            folder.rename(Path(scratch, "old"))
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process has just made it
                raise
    return folder
