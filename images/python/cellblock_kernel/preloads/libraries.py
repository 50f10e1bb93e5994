"""Shared libraries, which read their variables once and can't be loaded anew."""

import ctypes
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class _Kind:
    file: str  # A pattern for the start of its name.
    prefixes: tuple[str, ...]  # Of the variables that it reads as it loads.
    thread_variables: tuple[str, ...] = ()  # The first that is set counts.
    thread_setters: tuple[str, ...] = ()  # Each build has one of them.


_KINDS = (
    _Kind(
        r"lib(scipy_)?openblas",
        ("OPENBLAS_", "GOTO_"),
        ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
        tuple(f"{a}openblas_set_num_threads{z}" for a in ("", "scipy_") for z in ("", "64_")),
    ),
    _Kind(
        r"libmkl_rt",
        ("MKL_",),
        ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
        ("MKL_Set_Num_Threads",),
    ),
    _Kind(
        r"lib[gi]?omp5?[.-]",
        ("OMP_", "GOMP_", "KMP_"),
        ("OMP_NUM_THREADS",),
        ("omp_set_num_threads",),
    ),
    _Kind(r"libarrow\.", ("ARROW_DEFAULT_MEMORY_POOL", "ARROW_USER_SIMD_", "ARROW_DEBUG_")),
)


def _kind(path: str) -> _Kind | None:
    return next((kind for kind in _KINDS if re.match(kind.file, os.path.basename(path))), None)


def mapped() -> set[str]:
    """The libraries of a known kind that this process has loaded."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line[line.index("/") : -1] for line in maps if "/" in line}
    return set(filter(_kind, paths))


def catch_up(path: str, changed: set[str], environment: Mapping[str, str]) -> set[str]:
    """Apply the variables that have changed since a library loaded. Return those that can't be."""
    if not changed or (kind := _kind(path)) is None:
        return set()
    missed = {name for name in changed if name.startswith(kind.prefixes)}
    if counts := changed.intersection(kind.thread_variables):
        missed = missed - counts if _set_threads(path, kind, environment) else missed | counts
    return missed


def _set_threads(path: str, kind: _Kind, environment: Mapping[str, str]) -> bool:
    given = (re.match(r"\s*0*([1-9]\d*)", environment.get(v, "")) for v in kind.thread_variables)
    cores = len(os.sched_getaffinity(0))
    count = next((int(number[1]) for number in given if number), cores)
    if len(kind.thread_variables) > 1:  # As they load, the BLAS libraries keep to the cores.
        count = min(count, cores)
    try:
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
    except OSError:
        return False
    for name in kind.thread_setters:
        if setter := getattr(library, name, None):
            setter(count)
            return True
    return False
