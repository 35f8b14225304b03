"""Tells a language model's files apart by their first bytes."""

import os
from typing import Literal

from jax_ctc._lm.kenlm.binary_file import MAGIC


def file_format(path: str | os.PathLike[str]) -> Literal["kenlm", "saved", "arpa"]:
    """Any unknown file counts as "arpa", since that reader's errors recognise more formats."""
    if not os.path.isfile(path):  # A pipe would lose its first bytes, and cannot be mapped.
        return "arpa"
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
    if start == MAGIC:
        return "kenlm"
    # A safetensors file starts with the 64-bit length of a JSON object.
    return "saved" if start[4:9] == b"\0\0\0\0{" else "arpa"
