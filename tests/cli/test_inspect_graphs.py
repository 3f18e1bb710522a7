"""`penlight inspect` on files that hold a graph."""

import json
import random
import zipfile

import onnx
import pytest
from onnx import helper

from penlight._cli import UsageError
from penlight._cli.inspect import main

SIZE = {"as_expr": {"expr_str": "Mul(Integer(2), Symbol('s7', positive=True))"}}
BRANCH = {
    "arg": {"as_graph": {"graph": {"nodes": [{"target": "torch.ops.aten.relu.default", "inputs": []}]}}}
}
EXPORTED = {
    "graph": {
        "nodes": [{"target": "torch.ops.higher_order.cond", "inputs": [BRANCH, BRANCH]}],
        "tensor_values": {"x": {"dtype": 7, "sizes": [SIZE, {"as_int": 3}]}},
    },
    "signature": {
        "input_specs": [{"parameter": {}}, {"user_input": {"arg": {"as_tensor": {"name": "x"}}}}],
        "output_specs": [{"user_output": {"arg": {"as_sym_int": {"as_name": "size\x1b"}}}}],
    },
}
CODE = """\
class Net(Module):
  def forward(self: __torch__.Net, x: Tensor, k: Optional[int]=None) -> Tuple[Tensor, int]:
    return (torch.relu(torch.relu(x)), ops.prim.dtype(x))
"""


def archive(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in entries.items():
            file.writestr(f"m/{name}", content)
    return str(path)


def exported(path):
    return archive(
        path, {"archive_format": "pt2", "models/model.json": json.dumps({"graph_module": EXPORTED})}
    )


def scripted(path, code=CODE):
    state = b"\x80\x02c__torch__\nNet\n)\x81}b."
    return archive(path, {"data.pkl": state, "code/__torch__.py": code, "constants.pkl": b"\x80\x02)."})


def in_onnx(path):
    x, weight, y = (helper.make_tensor_value_info(name, 1, ["batch", 2]) for name in "xwy")
    nodes, stored = [helper.make_node("Add", ["x", "w"], ["y"])], [helper.make_tensor("w", 1, [2], [1, 2])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x, weight], [y], stored)), path)
    return str(path)


def test_an_exported_program(tmp_path, capsys):
    main([exported(tmp_path / "model")])
    assert capsys.readouterr().out.splitlines() == [
        "input   x           float32[Mul(2, s7), 3]",
        "output  'size\\x1b'  sym_int",
        "",
        "op                 calls",
        "aten.relu.default  2",
        "higher_order.cond  1",
        "",
        ".pt2 graph: 3 calls of 2 ops",
    ]


@pytest.mark.parametrize(
    ("write", "inputs", "result", "ops"),
    [
        (
            scripted,
            {"x": "Tensor", "k": "Optional[int]"},
            "Tuple[Tensor, int]",
            {"aten.relu": 2, "prim.dtype": 1},
        ),
        (in_onnx, {"x": "float32[batch, 2]"}, "float32[batch, 2]", {"Add": 1}),
    ],
)
def test_other_graphs(tmp_path, capsys, write, inputs, result, ops):
    main([write(tmp_path / "model"), "--json"])
    graph = json.loads(capsys.readouterr().out)["graph"]
    assert {each["name"]: each["type"] for each in graph["inputs"]} == inputs
    assert (graph["outputs"][0]["type"], graph["ops"]) == (result, ops)


def test_code_is_never_run_and_has_limits(tmp_path):
    marker = tmp_path / "ran"
    assert main([scripted(tmp_path / "model", f"open({str(marker)!r}, 'w')\n{CODE}")]) == 0
    assert not marker.exists()
    for code, message in (("(" * 10_000, "damaged"), (" " * (17 << 20), "16 MiB")):
        with pytest.raises(UsageError, match=message):
            main([scripted(tmp_path / "model", code)])


@pytest.mark.parametrize("write", [exported, scripted, in_onnx])
def test_a_damaged_file_is_listed_or_refused(tmp_path, write):
    draw, path, refused = random.Random(0), tmp_path / "model", 0
    write(path)
    whole = path.read_bytes()
    for _ in range(150):
        at = draw.randrange(len(whole))
        path.write_bytes(whole[:at] + draw.choice([b"", draw.randbytes(1) + whole[at + 1 :]]))
        try:
            main([str(path)])
        except UsageError:
            refused += 1
    assert refused > 50
