"""Ends a one-shot run: writes out the files that cells have left open, as the end of a Python
process does, and names the folders that the gateway need not list."""

import builtins
import contextlib
import gc
import io
import os
import stat
from typing import Any

WORKSPACE = "/workspace"
# These write their last bytes only when they are closed, each maybe into one that follows it.
ARCHIVES = ("TarFile", "ZipFile", "GzipFile", "BZ2File", "LZMAFile")
BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def has_open_files() -> bool:
    try:
        descriptors = os.listdir("/proc/self/fd")
    except OSError:  # The code has used them all.
        return True
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # One was the listing's own.
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(WORKSPACE + "/"):
                return True
    return False


def flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(Exception):
            if issubclass(type(file), BUFFERED) and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.flush()


def write_out() -> None:
    everything = gc.get_objects()
    kinds = set(map(type, everything))
    kinds = {kind for kind in kinds if issubclass(kind, BUFFERED) or kind.__name__ in ARCHIVES}
    found: list[Any] = [value for value in everything if type(value) in kinds]
    flush(found)
    for name in ARCHIVES:
        for archive in found:
            if type(archive).__name__ == name:
                with contextlib.suppress(Exception):
                    archive.close()
    flush(found)


def is_bare(folder: str) -> bool:
    names = os.listdir(folder)
    return not names if folder == WORKSPACE else all(name.startswith(".") for name in names)


if has_open_files():  # To visit every object takes far longer than most runs do.
    write_out()
bare = [folder for folder in (WORKSPACE, "/tmp", "/home/user") if is_bare(folder)]
vars(builtins)["get_ipython"]().display_pub.publish({"application/vnd.cellblock.bare+json": bare})
