"""Reports, after each cell, how the user's variables differ from the last report."""

import ast
import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from time import perf_counter
from types import ModuleType
from typing import Any

from . import arrays, inert, masking, mentions
from .bindings import Bindings
from .fingerprint import fingerprint, is_small_constant
from .variables import Variable, describe, outline

# The host's limits too.
MAX_VARIABLES = 50_000
MAX_NAME_BYTES = 256

_MISSING = object()
# With these a cell can reach or reorder names that it does not spell out.
_REFLECTION = frozenset({"globals", "vars", "locals", "user_ns", "__dict__"})


@dataclass(frozen=True)
class Budgets:
    """Seconds, for each report."""

    describe: float = 0.05  # For what the cell changed or mentioned.
    always: int = 4  # Variables, however late it is: on a busy machine the time may be others'.
    catch_up: float = 0.005  # For what earlier reports only outlined.
    sweep: float = 0.0003  # For variables that the cell did not mention...
    sweep_after_change: float = 0.003  # ...if it changed an object that they may share.
    table: float = 2.0  # For the whole table.


class Tracker:
    def __init__(
        self, namespace: dict[Any, Any], hidden: dict[str, Any], budgets: Budgets | None = None
    ) -> None:
        self._namespace = namespace
        self._hidden = hidden
        self._budgets = budgets or Budgets()
        self._lock = threading.Lock()  # Guards all below: subshells report from their threads.
        self._start_over()

    def _start_over(self) -> None:
        self._bindings = Bindings(self._namespace)
        # A reported name is in exactly one of the next three.
        # Small constants are kept, so that no other object can take their address.
        self._constants: dict[str, object] = {}
        # Of other values only a fingerprint is; the one checked longest ago comes first.
        self._fingerprints: OrderedDict[str, int] = OrderedDict()
        self._outlined: OrderedDict[str, None] = OrderedDict()
        self._postponed: set[str] = set()
        # Names that are only counted: until there is room for them, and for good.
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._too_long: set[str] = set()

    def postpone(self, code: str) -> None:
        """Have the next report look at what a silent cell mentioned."""
        with self._lock:
            self._postponed |= self._fingerprints.keys() & mentions.reachable(
                mentions.words(code), self._namespace
            )

    def changes(self, code: str, finished: Iterable[ast.stmt] = ()) -> dict[str, Any]:
        """The differences after `code`, of which the statements `finished` ran to their end."""
        with self._lock:
            deadline = perf_counter() + self._budgets.describe
            mentioned = mentions.words(code) | self._postponed
            self._postponed = set()
            if mentioned:
                mentioned = mentions.reachable(mentioned, self._namespace)
            changed = self._bindings.update(thorough=not _REFLECTION.isdisjoint(mentioned))
            if mentioned:
                changed |= self._changed_in_place(mentioned, finished, changed, deadline)
            return self._report(changed, deadline) if changed or self._outlined else {}

    def table(self) -> dict[str, Any]:
        """Every variable. Later differences are against this."""
        with self._lock:
            self._start_over()
            deadline = perf_counter() + self._budgets.table
            report = self._report(self._bindings.update(thorough=True), deadline)
            return {"reset": True, "set": [], **report}

    def _changed_in_place(
        self, mentioned: set[str], finished: Iterable[ast.stmt], rebound: set[str], deadline: float
    ) -> set[str]:
        bound, altered = mentions.written(finished)
        get = self._namespace.get
        # Setting `os.environ[...]` or `pd.options...` is no change to the variable `os` or `pd`.
        altered = {name for name in altered if not inert.is_a(get(name), ModuleType)}
        for place, name in enumerate((mentioned & self._fingerprints.keys()) - rebound - altered):
            if place >= self._budgets.always and perf_counter() > deadline:
                self._postponed.add(name)
            elif self._differs(name):
                altered.add(name)

        budget = self._budgets.sweep_after_change if altered else self._budgets.sweep
        sweep_end = perf_counter() + budget
        for _ in range(len(self._fingerprints)):
            name = next(iter(self._fingerprints))
            if name in rebound or name in mentioned:
                self._fingerprints.move_to_end(name)
            elif self._differs(name):
                altered.add(name)
            if perf_counter() > sweep_end:
                break

        shared = {id(get(name)) for name in altered if not is_small_constant(get(name))}
        aliases = self._bindings.aliases(shared) if shared else set()
        return set(filter(self._is_reported, bound | altered | aliases))

    def _differs(self, name: str) -> bool:
        self._fingerprints.move_to_end(name)
        return fingerprint(self._namespace.get(name)) != self._fingerprints[name]

    def _is_reported(self, name: str) -> bool:
        return name in self._constants or name in self._fingerprints or name in self._outlined

    def _report(self, changed: set[str], deadline: float) -> dict[str, Any]:
        unlisted = self._count_unlisted()
        listed, removed = self._admit(changed)
        described, spare = [], self._budgets.always
        for name, was_reported in sorted(listed.items()):
            # One value is held at a time, since other threads may want to resize or free them.
            if (value := self._namespace.get(name, _MISSING)) is _MISSING:
                removed += [masking.encodable(name)] if was_reported else []
            elif is_small_constant(value) or (spare := spare - 1) >= 0 or perf_counter() < deadline:
                described.append(self._describe(name, value))
            else:
                self._outlined[name] = None
                described.append(outline(name, value))

        deadline = perf_counter() + self._budgets.catch_up
        while self._outlined and perf_counter() < deadline:
            name = next(iter(self._outlined))
            value = self._namespace.get(name, _MISSING)
            if name in listed or value is _MISSING:
                break
            del self._outlined[name]
            described.append(self._describe(name, value) | {"refined": True})

        report: dict[str, Any] = {"set": described, "removed": removed}
        report = {key: entries for key, entries in report.items() if entries}
        if self._count_unlisted() != unlisted:
            report["unlisted"] = self._count_unlisted()
        return report

    def _count_unlisted(self) -> int:
        return len(self._waiting) + len(self._too_long)

    def _admit(self, changed: set[str]) -> tuple[dict[str, bool], list[str]]:
        """The names that fit the table, each with whether it is there, and those to remove."""
        tables: tuple[dict[str, Any], ...] = (self._constants, self._fingerprints, self._outlined)
        listed, removed = {}, []
        for name in sorted(changed):
            was_reported = self._is_reported(name)
            for table in tables:
                table.pop(name, None)
            value = self._namespace.get(name, _MISSING)
            if value is _MISSING or value is self._hidden.get(name, _MISSING):
                self._waiting.pop(name, None)
                self._too_long.discard(name)
                if was_reported:
                    removed.append(masking.encodable(name))
            elif was_reported:
                listed[name] = True
            elif len(masking.encodable(name).encode()) > MAX_NAME_BYTES:
                self._too_long.add(name)
            else:
                self._waiting[name] = None
        room = MAX_VARIABLES - len(listed) - sum(map(len, tables))
        for _ in range(min(room, len(self._waiting))):
            name, _ = self._waiting.popitem(last=False)
            if name in self._namespace:
                listed[name] = False
        return listed, removed

    def _describe(self, name: str, value: object) -> Variable:
        if is_small_constant(value):
            self._constants[name] = value
            return describe(name, value, None)
        array = None
        with contextlib.suppress(Exception):  # Half built, or of a library version unknown here.
            array = arrays.recognise(value)
        self._fingerprints[name] = fingerprint(value, array)
        return describe(name, value, array)
