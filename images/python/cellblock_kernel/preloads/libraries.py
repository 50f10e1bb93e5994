"""Shared libraries, which read their variables once and can't be loaded anew."""

import ctypes
import os
import re
from collections.abc import Iterable, Iterator, Mapping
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
    _Kind(r"libgomp", ("OMP_", "GOMP_"), ("OMP_NUM_THREADS",), ("omp_set_num_threads",)),
    _Kind(r"libi?omp5?[.-]", ("OMP_", "KMP_"), ("OMP_NUM_THREADS",), ("omp_set_num_threads",)),
    _Kind(r"libarrow\.", ("ARROW_DEFAULT_MEMORY_POOL", "ARROW_USER_SIMD_", "ARROW_DEBUG_")),
)
_STATELESS = r"lib(stdc\+\+|gcc_s|gfortran|quadmath|c?blas|lapack|m|dl|rt|pthread|util|z)[.-]"
_KNOWN_TO_LOAD_TWICE = {"numpy", "matplotlib", "PIL", "pyarrow"}


def _kind(path: str) -> _Kind | None:
    return next((kind for kind in _KINDS if re.match(kind.file, os.path.basename(path))), None)


def mapped() -> set[str]:
    """The shared objects that this process has loaded."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") : -1] for line in maps if "/" in line and ".so" in line}


def can_load_twice(package: str, paths: Iterable[str]) -> bool:
    """A library of a package's own keeps state, such as PyTorch's operators, that would clash."""
    return package in _KNOWN_TO_LOAD_TWICE or all(
        _kind(path) or re.match(_STATELESS, os.path.basename(path)) for path in paths
    )


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> set[str]:
    return set() if before == after else {name for name, _ in before.items() ^ after.items()}


class Unclaimed:
    """The libraries that a kernel that started cold might not have loaded yet."""

    def __init__(self, paths: Iterable[str], environment: Mapping[str, str]) -> None:
        self.paths, self._followed = set(filter(_kind, paths)), environment

    def follow(self, environment: Mapping[str, str]) -> Iterator[tuple[str, set[str]]]:
        """Apply the variables that have changed. Yield each library with those that it can't."""
        changed, self._followed = differences(self._followed, environment), environment
        for path in sorted(self.paths) if changed else ():
            if kind := _kind(path):
                missed = {name for name in changed if name.startswith(kind.prefixes)}
                if counts := changed.intersection(kind.thread_variables):
                    is_set = _set_threads(path, kind, environment)
                    missed = missed - counts if is_set else missed | counts
                if missed:
                    yield os.path.basename(path), missed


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
