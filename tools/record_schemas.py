"""Writes src/penlight/_aten/schemas.txt: the schemas of the ATen overloads that penlight has a function for.

python tools/record_schemas.py PYTHON_WITH_PYTORCH
"""

import subprocess
import sys
from pathlib import Path

from penlight._aten import functions, table
from penlight._aten.schema import FunctionSchema

# In the order in which a packet tries them.
_LIST = """
import torch
names = {each.name for each in torch._C._jit_get_all_schemas()}
for name in sorted(name[6:] for name in names if name.startswith("aten::")):
    packet = getattr(torch.ops.aten, name, None)
    for overload in getattr(packet, "overloads", list)():
        op = getattr(packet, overload)
        print(op._schema, torch._C._dispatch_has_kernel(op.name()), *(tag.name for tag in op.tags), sep="\\t")
"""
# What the function of that name does not take.
_LEFT_OUT = ("dtype_out",)


def line_for(text: str, has_kernel: str, *tags: str) -> str | None:
    try:
        schema = FunctionSchema(text)
    except RuntimeError:  # it has a type that penlight lacks, such as a named dimension
        return None
    name = schema.name.removeprefix("aten::")
    if schema.overload_name in _LEFT_OUT or any(each.name == "out_dtype" for each in schema.arguments):
        return None
    # One without a kernel is TorchScript's, and mostly for plain numbers.
    if has_kernel != "True" and f"{name}.{schema.overload_name or 'default'}" not in functions.OWN:
        return None
    if "generated" in tags and "out" in tags:
        return None
    if not (functions.own_function(schema) or functions.public_function(name)):
        return None
    listed = " ".join(sorted({*tags} ^ table.implied_tags(schema)))
    return text.removeprefix("aten::") + (listed and f" # {listed}")


def main() -> None:
    listed = subprocess.run([sys.argv[1], "-c", _LIST], check=True, capture_output=True, text=True).stdout
    lines = (line_for(*row.split("\t")) for row in listed.splitlines())
    Path(table.__file__).with_name("schemas.txt").write_text("".join(f"{line}\n" for line in lines if line))


if __name__ == "__main__":
    main()
