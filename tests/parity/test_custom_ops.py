"""Custom ops meet each part of the dispatcher as they do in PyTorch."""

import pytest

import penlight
from tests.parity import custom_ops


@pytest.mark.parametrize("name", custom_ops.CASES)
def test_a_program_with_custom_ops(pytorch, name):
    getattr(custom_ops, name)(penlight)  # two libraries that both raise would count as agreeing
    pytorch.check([f"from tests.parity import custom_ops; custom_ops.{name}(torch)"])


def test_the_public_names(pytorch):
    pytorch.check(
        [
            *(
                f"[x for x in dir(torch.library.{kind}) if x[0] != '_']"
                for kind in ("Library", "CustomOpDef")
            ),
        ]
    )
    (names,) = pytorch.outcomes(["torch.library.__all__"])
    assert {*names} <= {*map(repr, penlight.library.__all__)}
