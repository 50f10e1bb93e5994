"""Finds the global names that were added, rebound or deleted, without holding their values."""

import ctypes
import re
import struct
from collections.abc import Callable
from functools import partial
from itertools import compress, takewhile
from operator import is_not, itemgetter, ne
from typing import Any

_INPUT = re.compile(r"_i\d+")
_IPYTHONS = re.compile(
    r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__(name|doc|package|loader|spec|builtins?|file"
    r"|session|annotations|annotate|conditional_annotations|warningregistry|nonzero)__"
)


def _addresses_by_id(values: tuple[object, ...]) -> bytes:
    return struct.pack(f"{len(values)}P", *map(id, values))


def _addresses_by_copy(values: tuple[object, ...]) -> bytes:
    """A tuple is an array of addresses: copying it is far quicker than calling `id` on each."""
    return ctypes.string_at(id(values) + tuple.__basicsize__, len(values) * tuple.__itemsize__)


_PROBE = (None, _INPUT, _IPYTHONS)
_addresses = (
    _addresses_by_copy
    if _addresses_by_copy(_PROBE) == _addresses_by_id(_PROBE)
    else _addresses_by_id
)


class Bindings:
    def __init__(self, namespace: dict[Any, Any]) -> None:
        self._namespace = namespace
        self._names: list[str] = []
        self._known: set[str] = set()
        self._read: Callable[[dict[Any, Any]], tuple[object, ...]] = lambda _: ()
        self._addresses = b""
        # IPython adds a name for each cell's input, for ever. A dict keeps its order, so all
        # that is new comes after the latest of those, and the rest need not be looked at.
        self._bookmark: object = object()

    def update(self, thorough: bool) -> set[str]:
        """The names that came, went or hold an object at another address since the last call."""
        added = self._added(thorough)
        if not added:
            try:
                addresses = _addresses(self._read(self._namespace))
            except KeyError:
                pass
            else:
                if addresses == self._addresses:
                    return set()
                before, after = (memoryview(a).cast("P") for a in (self._addresses, addresses))
                self._addresses = addresses
                return set(compress(self._names, map(ne, before, after)))
        return self._rebuild(added)

    def aliases(self, addresses: set[int]) -> set[str]:
        """The names of the objects at these addresses."""
        matches = map(addresses.__contains__, memoryview(self._addresses).cast("P"))
        return set(compress(self._names, matches))

    def _added(self, thorough: bool) -> list[str]:
        is_new = partial(is_not, object() if thorough else self._bookmark)
        # No Python code runs in this line, so no other thread can resize the dict meanwhile.
        recent = list(takewhile(is_new, reversed(self._namespace)))
        added, known = [], self._known
        for key in reversed(recent):
            if type(key) is not str or key in known:
                continue
            if not _IPYTHONS.fullmatch(key):
                added.append(key)
            elif _INPUT.fullmatch(key):
                self._bookmark = key
        return added

    def _rebuild(self, added: list[str]) -> set[str]:
        before = dict(zip(self._names, memoryview(self._addresses).cast("P"), strict=True))
        missing = object()
        now = {name: self._namespace.get(name, missing) for name in self._names + added}
        now = {name: value for name, value in now.items() if value is not missing}
        self._names, self._known = list(now), set(now)
        self._addresses = _addresses(tuple(now.values()))
        if len(now) > 1:
            self._read = itemgetter(*now)
        else:  # itemgetter would not give a tuple.
            self._read = lambda namespace: tuple([namespace[name] for name in self._names])
        moved = {name for name, value in now.items() if before.get(name) != id(value)}
        return moved | (before.keys() - self._known)
