"""A file's code reaches only ops, and a damaged file gets an error."""

import io
import pickle
import random
import re

import pytest

import penlight as torch
from penlight import jit
from tests.jit.archives import HEAD, archive, entries_of, with_forward, zipped
from tests.jit.exchange import built
from tests.jit.programs import SCRIPTS, arguments

X = torch.ones(2)


@pytest.mark.parametrize(
    "body",
    [
        "return __import__('os')",
        "return eval('1')",
        "return open('x', 'w')",
        "return x.__class__",
        "return self.__dict__",
        "return self._parameters",
        "return self._kind",
        "return getattr(self, '__class__')",
        "return x.numpy()",
        "return x.untyped_storage()",
        "return self.save('x')",
        "return self.cuda()",
        "return torch.save(x, 'x')",
        "return torch.load('x')",
        "return torch.from_file('x', True, 4)",
        "return ops.aten.from_file('x', True, 4)",
        "return ops.prim.PythonOp(x)",
        "return torch.add",
        "return lambda: 1",
        "return f'{x.__class__}'",
        "import os",
        "x.__class__ = 1",
        "return ''.format_map({})",
        "return ops.prim.data(self)",
    ],
)
def test_code_cannot_reach_python(body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError):
        with_forward(body)(X)
    assert not list(tmp_path.iterdir())


def test_a_format_reads_no_attribute():
    assert with_forward("return '{0.__class__} {}'.format(1)")(X) == "{0.__class__} 1"


def test_an_object_cannot_pose_as_an_array():
    posing = "class P:\n  def __init__(self):\n    self.__array_interface__ = {'data': (8, False)}\n"
    assert not hasattr(with_forward("return __torch__.P()", posing)(X), "__array_interface__")


def test_a_custom_op_runs_unless_it_takes_a_path():
    with torch.library._scoped_library("script_test", "DEF") as library:
        for schema in ("twice(Tensor x) -> Tensor", "keep(Tensor x, str path) -> Tensor"):
            library.define(schema)
            library.impl(schema.partition("(")[0], lambda x, *rest: x * 2, "CPU")
        assert with_forward("return ops.script_test.twice(x)")(X).tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="no file may call"):
            with_forward("return ops.script_test.keep(x, 'x')")(X)


def test_an_attribute_cannot_replace_a_modules_own():
    data = b"\x80\x02c__torch__\nM\n)\x81}(X\x0e\0\0\0_forward_hooksK\x01ub."
    assert jit.load(archive(HEAD + "  _forward_hooks : int\n", data))._forward_hooks == {}


def test_calls_that_double_are_not_all_inlined():
    chain = "".join(f"def f{n}(x):\n  return __torch__.f{n + 1}(__torch__.f{n + 1}(x))\n" for n in range(40))
    body = "return __torch__.f0(x) if x.dim() > 1 else __torch__.f37(x)"
    assert with_forward(body, chain + "def f40(x):\n  return x + 1\n")(X).tolist() == [9, 9]


@pytest.mark.parametrize(
    ("body", "more", "cause"),
    [
        ("return self.forward(x)", "", "nested"),
        ("return " + "x + " * 20000 + "x", "", "nested"),
        ("return " + "(" * 500 + "x" + ")" * 500, "", "nested"),
        ("return x", "#" * (17 << 20), "16 MiB"),
        ("return " + "x," * 1_000_000, "", "2,000,000 words"),
    ],
    ids=lambda value: value[:20],
)
def test_code_past_a_limit_is_refused(body, more, cause):
    with pytest.raises(RuntimeError, match=cause):
        with_forward(body, more)(X)


def test_tuples_that_double_are_too_many_steps(monkeypatch):
    monkeypatch.setattr("penlight.jit._flow.MOST_STEPS", 1000)
    with pytest.raises(RuntimeError, match="more than 1000 steps"):
        with_forward("a = x\n" + "a = (a, a)\n" * 60 + "return a")(X)


@pytest.mark.parametrize(
    ("entry", "content", "cause"),
    [
        ("data.pkl", b"N" * 2000, "1000 instructions"),
        ("data.pkl", b"(" * 900, "nested"),
        ("data.pkl", b"N" * (33 << 20), "32 MiB"),
        ("byteorder", b"l" * 2000, "2000 bytes"),
    ],
    ids=["instructions", "marks", "size", "byte order"],
)
def test_an_entry_past_a_limit_is_refused_before_its_end(entry, content, cause, monkeypatch):
    monkeypatch.setattr("penlight.jit._unpickling.MOST_INSTRUCTIONS", 1000)
    with pytest.raises(RuntimeError, match=cause):
        jit.load(zipped(entries_of(archive(HEAD).getvalue()) | {entry: content}))


@pytest.mark.parametrize(
    "value",
    [
        b"]" * 5000 + b"a" * 4999,
        b"]q\0" + b"".join(b"](h%ch%ceq%c" % (n, n, n + 1) for n in range(60)) + b"\x86" * 60,
        b"]q\0h\0a",
        b"cos\nsystem\nX\x01\0\0\0x\x85R",
        b"cos\nsystem\n",
        b"c__torch__\nM\n)\x81q\0}(X\x01\0\0\0ah\0ub",
    ],
    ids=["deep", "shared", "cyclic", "call", "global", "own child"],
)
def test_a_hostile_state_is_refused(value):
    with pytest.raises(RuntimeError, match="damaged"):
        jit.load(
            archive(HEAD + "  a : Any\n", b"\x80\x02c__torch__\nM\n)\x81}(X\x01\0\0\0a" + value + b"ub.")
        )


@pytest.mark.parametrize("content", [b"", b"text", pickle.dumps(1), b"PK\x03\x04cut"])
def test_other_files_are_named(content):
    with pytest.raises(RuntimeError):
        jit.load(io.BytesIO(content))


def mutated(content, is_code, draw):
    parts = re.findall(rb"\w+|\W", content) if is_code else [bytes([byte]) for byte in content]
    for _ in range(draw.choice((1, 1, 2))):
        at = draw.randrange(len(parts) or 1)
        other = draw.choice(parts or [b""]) if is_code or draw.random() < 0.5 else draw.randbytes(1)
        parts[at : at + draw.choice((0, 1, 1, 1, 3))] = [other] * (draw.random() < 0.8)
    return b"".join(parts)


@pytest.mark.parametrize("name", ["Containers", "Classes", "Collections", "Refining", "Packing"])
def test_any_change_gives_a_result_or_an_error(name, monkeypatch):
    monkeypatch.setattr("penlight.jit._stretches._FEWEST_OPS", 1)
    entries, draw = entries_of(jit.script(built(name)).save_to_buffer()), random.Random(0)
    names = [each for each in entries if each.endswith((".py", ".pkl"))]
    call, outcomes = arguments(SCRIPTS[name][1][0]), set()
    for _ in range(150):
        [target] = draw.choices(names, [len(entries[each]) for each in names])
        file = zipped(entries | {target: mutated(entries[target], target.endswith(".py"), draw)})
        try:
            with torch.enable_grad():  # which the code may turn off
                model = jit.load(file)
                for _ in range(5):  # the last is a replay
                    outcomes.add(hasattr(model, "forward") and model(*call) is not None)
        except (RuntimeError, jit.Error):
            outcomes.add(False)
    assert outcomes == {True, False}


def test_any_change_of_the_zips_own_bytes_gives_a_module_or_an_error():
    content, draw, outcomes = jit.script(torch.nn.Linear(2, 2)).save_to_buffer(), random.Random(0), set()
    for _ in range(300):
        try:
            outcomes.add(jit.load(io.BytesIO(mutated(content, False, draw)))(X).shape)
        except RuntimeError:
            outcomes.add(None)
    assert outcomes == {(2,), None}
