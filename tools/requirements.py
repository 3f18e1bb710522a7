"""Prints what building and running penlight requires, with the extras named, for `pip install -r`.

The Makefile builds without isolation, so that the compiler's work is kept from one build to the next.
"""

import sys
import tomllib
from pathlib import Path

BUILD_TOOLS = ["cmake", "ninja"]  # an isolated build asks for these itself


def main() -> None:
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    project = settings["project"]
    extras = [line for extra in sys.argv[1:] for line in project["optional-dependencies"][extra]]
    print(*settings["build-system"]["requires"], *BUILD_TOOLS, *project["dependencies"], *extras, sep="\n")


if __name__ == "__main__":
    main()
