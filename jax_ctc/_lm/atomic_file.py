"""Writes a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_SCRATCH_NAME = ".jax_ctc-{}.partial"
_ABANDONED_AFTER_SECONDS = 3600
_OPEN_FILES = "/proc/self/fd"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a new file, which takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file() and not target.is_dir():
        raise OSError(f"{os.fspath(path)} is a device or a pipe. Save to a regular file instead.")
    scratch = target.with_name(_SCRATCH_NAME.format(secrets.token_hex(8)))
    _remove_abandoned(target.parent)
    try:
        nameless = _open_nameless(target.parent)
        with nameless or scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # `os.link` follows the /proc symlink only if it is given a `src_dir_fd`. Any
                # descriptor will do, since the path is absolute.
                os.link(f"{_OPEN_FILES}/{file.fileno()}", scratch, src_dir_fd=file.fileno())
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _open_nameless(folder: Path) -> BinaryIO | None:
    """A file that vanishes if the process is killed. Most of Linux's file systems have them."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with contextlib.suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _remove_abandoned(folder: Path) -> None:
    """Removes old scratch files. Without O_TMPFILE, a killed process leaves its file behind."""
    with contextlib.suppress(OSError):
        for scratch in folder.glob(_SCRATCH_NAME.format("*")):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                scratch.unlink()
