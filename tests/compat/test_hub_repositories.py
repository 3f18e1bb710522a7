"""`hub.load`, from folders and from a server on the loopback interface that stands for GitHub."""

import io
import json
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest

from penlight import hub
from penlight.hub import _github

HUBCONF = '''
dependencies = ["json"]

def scaled(value, by=2):
    """Scales."""
    import hub_neighbour
    return value * by * hub_neighbour.SIGN

def _private(): pass
'''
FILES = {"top/hubconf.py": HUBCONF, "top/hub_neighbour.py": "SIGN = -1"}


def archive(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as opened:
        for name, text in files.items():
            opened.writestr(name, text)
    return content.getvalue()


def refs(*names):
    return json.dumps([{"name": name, "commit": {"sha": "abc123"}} for name in names]).encode()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """`pages` maps each path to a body, a status or another path. `answers` are typed at the prompt."""
    pages = {
        "/me/net/tree/main/": b"",
        "/me/net/zipball/main": "/elsewhere",
        "/elsewhere": archive(FILES),
        "/repos/me/net/branches?per_page=100&page=1": refs("main", "master", "a/b#c"),
        "/repos/me/net/tags?per_page=100&page=1": refs(*map(str, range(100))),
        "/repos/me/net/tags?per_page=100&page=2": refs("v1"),
    }
    site = SimpleNamespace(pages=pages, tokens={}, answers=[], cache=tmp_path / "hub")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.tokens[self.path] = self.headers["Authorization"]
            page = pages.get(self.path, 404)
            self.send_response({bytes: 200, str: 302}.get(type(page), page))
            if isinstance(page, str):
                self.send_header("Location", page)
            self.end_headers()
            self.wfile.write(page if isinstance(page, bytes) else b"")

        def log_message(self, *args):
            pass

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GITHUB_TOKEN", raising=False)
    monkeypatch.setattr("builtins.input", lambda prompt: site.answers.pop())
    with HTTPServer(("127.0.0.1", 0), Handler) as site.server:
        for name in ("SITE", "API"):
            monkeypatch.setattr(_github, name, f"http://127.0.0.1:{site.server.server_port}")
        threading.Thread(target=site.server.serve_forever, args=(0.01,)).start()
        yield site
        site.server.shutdown()
    sys.modules.pop("hub_neighbour", None)


def cached(site):
    return sorted(path.name for path in site.cache.iterdir())


def test_a_folder_needs_no_trust_and_leaves_the_path_as_it_was(tmp_path):
    (tmp_path / "hubconf.py").write_bytes(
        b"\xef\xbb\xbfdef pair(a, source=0, b=0):\r\n    return a, b\r\nsize = 3"
    )
    before = list(sys.path)
    assert hub.load(tmp_path, "pair", 1, b=2, source="local") == (1, 2)
    with pytest.raises(RuntimeError, match=r"no entry point 'size'; it has \['pair'\]"):
        hub.load(tmp_path, "size", source="local")
    (tmp_path / "hubconf.py").write_text("dependencies = ['json', 'no_such_package']\npair = tuple")
    with pytest.raises(RuntimeError, match=r"not installed: no_such_package$"):
        hub.load(tmp_path, "pair", source="local")
    with pytest.raises(FileNotFoundError):
        hub.load(tmp_path / "absent", "pair", source="local")
    assert sys.path == before


def test_a_repository_is_trusted_and_fetched_once_and_then_works_offline(site):
    site.answers.append("Y")
    assert hub.load("me/net", "scaled", 2, by=3) == -6
    assert cached(site) == ["me_net_main", "trusted_list"] and not site.answers
    assert (site.cache / "trusted_list").read_text() == "me_net\n"
    site.server.shutdown()
    site.server.server_close()
    assert hub.list("me/net") == ["scaled"] and hub.help("me/net:main", "scaled") == "Scales."
    with pytest.raises(RuntimeError, match="cannot be reached"):
        hub.list("me/other")


@pytest.mark.parametrize("trust_repo", ["check", False, None])
@pytest.mark.parametrize(
    ("answer", "error"), [("", RuntimeError), ("no", RuntimeError), ("maybe", ValueError)]
)
def test_nothing_is_fetched_without_a_yes(site, trust_repo, answer, error):
    site.answers.append(answer)
    with pytest.raises(error, match="nothing was loaded"):
        hub.list("me/net:main", trust_repo=trust_repo)
    assert cached(site) == [] and not site.tokens


def test_the_list_of_trusted_repositories_as_people_edit_it(site):
    site.cache.mkdir()
    (site.cache / "trusted_list").write_bytes(b"\xef\xbb\xbfme_net \r\n\r\nyou_net")
    assert hub.list("me/net") == ["scaled"]
    site.answers.append("n")
    with pytest.raises(RuntimeError, match="not trusted"):
        hub.list("me/net", trust_repo=False)
    with pytest.raises(ValueError, match="trust_repo"):
        hub.list("me/net", trust_repo="False")
    with pytest.raises(HTTPError):
        hub.list("me/other:main", trust_repo=True)
    assert (site.cache / "trusted_list").read_text(encoding="utf-8-sig").split() == [
        "me_net",
        "you_net",
        "me_other",
    ]


@pytest.mark.parametrize(
    ("ref", "path", "folder"),
    [
        ("", "master", "master"),
        (":v1", "v1", "v1"),
        (":abc1", "abc1", "abc1"),
        (":a/b#c", "a/b%23c", "a_b#c"),
    ],
)
def test_branches_tags_and_commits(site, ref, path, folder):
    del site.pages["/me/net/tree/main/"]
    site.pages[f"/me/net/zipball/{path}"] = "/elsewhere"
    assert hub.list(f"me/net{ref}", trust_repo=True) == ["scaled"]
    assert cached(site) == [f"me_net_{folder}", "trusted_list"]


def test_a_name_that_is_a_branch_and_a_tag(site):
    site.pages |= {"/me/net/zipball/main": 300, "/me/net/zipball/refs/heads/main": "/elsewhere"}
    with pytest.warns(UserWarning, match="taking the branch"):
        assert hub.list("me/net", trust_repo=True) == ["scaled"]


def test_the_commit_of_a_fork_is_refused(site):
    site.pages["/me/net/zipball/fff999"] = "/elsewhere"
    with pytest.raises(ValueError, match="name the fork"):
        hub.list("me/net:fff999", trust_repo=True)
    assert "/elsewhere" not in site.tokens
    assert hub.list("me/net:fff999", skip_validation=True) == ["scaled"]


def test_the_token_goes_to_the_api_and_follows_no_redirect(site, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    branches = "/repos/me/net/branches?per_page=100&page=1"
    site.pages |= {branches: "/moved", "/moved": refs("main")}
    hub.list("me/net", trust_repo=True)
    assert {path: token for path, token in site.tokens.items() if token} == {branches: "token made-up"}


@pytest.mark.parametrize(
    "name", ["net", "a/b/c", "me/..", "me/net:../../you/net/zipball/main", "me/net?x", "./net"]
)
def test_a_name_cannot_lead_elsewhere(site, name):
    with pytest.raises(ValueError, match="owner/name"):
        hub.list(name, trust_repo=True)
    assert not site.tokens


@pytest.mark.parametrize("extra", ["top/../../../escaped", "ABSOLUTE", "second/file", "CUT", "MISSING"])
def test_a_bad_download_leaves_the_earlier_copy(site, tmp_path, extra):
    hub.list("me/net", trust_repo=True)
    bad = archive(FILES | {extra.replace("ABSOLUTE", str(tmp_path / "escaped")): ""})
    site.pages["/elsewhere"] = {"CUT": bad[:99], "MISSING": 404}.get(extra, bad)
    with pytest.raises({"CUT": zipfile.BadZipFile, "MISSING": HTTPError}.get(extra, ValueError)):
        hub.list("me/net", force_reload=True)
    assert cached(site) == ["me_net_main", "trusted_list"] and not list(tmp_path.rglob("escaped"))
    assert hub.list("me/net") == ["scaled"]


def test_a_reload_replaces_the_copy_and_makes_no_links(site, tmp_path):
    hub.list("me/net", trust_repo=True)
    link = zipfile.ZipInfo("new/link")
    link.external_attr = 0o120777 << 16
    site.pages["/elsewhere"] = archive({"new/hubconf.py": "fresh = int", link: str(tmp_path)})
    assert hub.list("me/net", force_reload=True) == ["fresh"]
    copy = site.cache / "me_net_main"
    assert not (copy / "hub_neighbour.py").exists() and not (copy / "link").is_symlink()
