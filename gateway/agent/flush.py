"""Writes out the files that cells have left open, as the end of a Python process does."""

import contextlib
import gc
import io
import os
import stat
from typing import Any

# These write their last bytes only when they are closed.
ARCHIVES = {"GzipFile", "BZ2File", "LZMAFile", "ZipFile", "TarFile"}
BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(Exception):
            if issubclass(type(file), BUFFERED) and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.flush()


everything = gc.get_objects()
kinds = {k for k in set(map(type, everything)) if issubclass(k, BUFFERED) or k.__name__ in ARCHIVES}
found: list[Any] = [value for value in everything if type(value) in kinds]
flush(found)
for archive in found:
    if type(archive).__name__ in ARCHIVES:
        with contextlib.suppress(Exception):
            archive.close()
flush(found)
