"""Writes src/penlight/_aten/schemas.txt: the schemas of the ATen overloads that penlight has a function for.

python tools/record_schemas.py PYTHON_WITH_PYTORCH
"""

import subprocess
import sys
from pathlib import Path

from penlight._aten import functions
from penlight._aten.schema import FunctionSchema

# In the order in which a packet tries them. Those without a kernel are TorchScript's, for plain numbers.
_LIST = """
import torch
names = {each.name for each in torch._C._jit_get_all_schemas()}
for name in sorted(name[6:] for name in names if name.startswith("aten::")):
    packet = getattr(torch.ops.aten, name, None)
    for overload in getattr(packet, "overloads", list)():
        op = getattr(packet, overload)
        if torch._C._dispatch_has_kernel(op.name()) and torch.Tag.generated not in op.tags:
            print(op._schema)
"""
# What the function of that name does not take.
_LEFT_OUT = ("dtype_out",)


def is_provided(text: str) -> bool:
    try:
        schema = FunctionSchema(text)
    except RuntimeError:  # it has a type that penlight lacks, such as a named dimension
        return False
    names = {argument.name for argument in schema.arguments}
    if "out_dtype" in names or schema.overload_name in _LEFT_OUT:
        return False
    return functions.function_for(schema.name.removeprefix("aten::")) is not None


def main() -> None:
    listed = subprocess.run([sys.argv[1], "-c", _LIST], check=True, capture_output=True, text=True).stdout
    kept = [line.removeprefix("aten::") for line in listed.splitlines() if is_provided(line)]
    Path(functions.__file__).with_name("schemas.txt").write_text("\n".join(kept) + "\n")


if __name__ == "__main__":
    main()
