"""The warning filters that an import adds, which must go ahead of those that a cell set before."""

import warnings
from collections.abc import Iterable
from typing import Any


class AddedFilters:
    def __init__(self, before: Iterable[Any]) -> None:
        now, old = list(warnings.filters), list(before)
        first_old = next((at for at, entry in enumerate(now) if entry in old), len(now))
        ahead = [(entry, False) for entry in reversed(now[:first_old])]
        self._added = ahead + [(entry, True) for entry in now[first_old:] if entry not in old]

    def withdraw(self) -> None:
        filters: Any = warnings.filters
        added = [entry for entry, _ in self._added]
        filters[:] = [entry for entry in filters if entry not in added]

    def add_once(self) -> None:
        added, self._added = self._added, []
        for (action, message, category, module, line), append in added:
            warnings.filterwarnings(action, _text(message), category, _text(module), line, append)


def _text(pattern: Any) -> str:
    return getattr(pattern, "pattern", pattern) or ""
