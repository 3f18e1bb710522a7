"""Every ATen overload has PyTorch's schema and tags, and gives its result on each call that PyTorch takes."""

import pytest

import penlight
from penlight._aten.table import schemas
from tests.parity.aten_arguments import arguments_for
from tests.parity.side_by_side import Raised, agree, evaluate

OVERLOADS = [op for name in schemas() for op in getattr(penlight.ops.aten, name).op_overloads()]
PARTS = 4


def test_schemas_and_tags(pytorch):
    pytorch.check(
        (
            f"op = getattr(torch.ops.aten.{op._opname}, {op._overloadname!r}); "
            f"str(op._schema), sorted(map(str, op.tags))"
        )
        for op in OVERLOADS
    )


def test_every_core_overload_is_there(pytorch):
    (core,) = pytorch.outcomes(
        [
            "names = {each.name for each in torch._C._jit_get_all_schemas()} - {'aten::name'}; "
            "packets = [getattr(torch.ops.aten, name[6:]) for name in names if name[:6] == 'aten::']; "
            "[str(op) for packet in packets for op in packet.op_overloads() if torch.Tag.core in op.tags]"
        ]
    )
    assert sorted(core) == sorted(repr(str(op)) for op in OVERLOADS if penlight.Tag.core in op.tags)


@pytest.mark.parametrize("part", range(PARTS))
def test_results(pytorch, part):
    faults = []
    for op in OVERLOADS[part::PARTS]:
        texts = arguments_for(op._schema)
        programs = [
            (
                f"from tests.parity.aten_calls import call; "
                f"call(torch, {op._opname!r}, {op._overloadname!r}, {text!r})"
            )
            for text in texts
        ]
        outcomes = pytorch.outcomes(programs)
        taken = [each for each in zip(texts, programs, outcomes) if not isinstance(each[2], Raised)]
        if op is penlight.ops.aten._pin_memory.default:  # which both must refuse without a GPU
            taken = list(zip(texts, programs, outcomes))
        if not taken:
            faults.append(f"{op}: PyTorch takes none of the calls: {outcomes[0].text[:100]!r}")
        for text, program, wanted in taken:
            if not agree(got := evaluate(penlight, program), wanted, False):
                faults.append(f"{op}({text})\n  penlight: {got}\n  PyTorch:  {wanted}")
                break
    assert not faults, "\n".join(faults)
