"""The names of the files in which a save prepares its content."""

import os


def draft_name(folder: str) -> str:
    return os.path.join(folder, f".penlight-{os.urandom(8).hex()}.tmp")
