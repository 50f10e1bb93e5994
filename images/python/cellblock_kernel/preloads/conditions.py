"""What an import found around it. Where a session differs, the import must be done anew."""

import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import PathFinder

_DISTRIBUTIONS = (".dist-info", ".egg-info")


def can_change(path: str) -> bool:
    """Whether a session could write the path. A relative one changes with the working folder."""
    if not os.path.isabs(path):
        return True
    if path.startswith(("/proc/", "/sys/", "/dev/")):
        return False
    while not os.path.exists(path):
        path = os.path.dirname(path)
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    return os.access(path, os.W_OK) or os.access(folder, os.W_OK)


class Surroundings:
    """The session as it is now. It asks the system nothing twice, since that is dear in gVisor."""

    def __init__(self, fixed_path: Iterable[str]) -> None:
        self._fixed_path = set(fixed_path)  # The entries of sys.path that no session can write.
        self._listings: dict[str, list[str] | None] = {}

    @cached_property
    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def file(self, path: str) -> object:
        try:
            found = os.stat(path)
        except OSError:
            return None
        if stat.S_ISREG(found.st_mode):
            return found.st_size, found.st_mtime_ns
        return stat.S_IFMT(found.st_mode)

    def folder(self, path: str) -> object:
        names = self._list(path) or []
        if path == "." or path in sys.path:  # It was listed in search of plug-ins.
            names = [name for name in names if name.endswith(_DISTRIBUTIONS)]
        return frozenset(names)

    def package(self, name: str) -> object:
        spec = PathFinder.find_spec(name)
        return spec and (spec.origin, spec.origin and self.file(spec.origin))

    def may_have_moved(self, package: str) -> bool:
        return self._movable is None or package in self._movable

    @cached_property
    def _movable(self) -> set[str] | None:
        """The packages in the changeable part of sys.path, or None if they can't be listed."""
        entries = [entry for entry in sys.path if isinstance(entry, str)]
        if not self._fixed_path.issubset(entries):
            return None
        packages: set[str] = set()
        for entry in entries:
            if entry not in self._fixed_path:
                if (names := self._list(entry or ".")) is None:
                    return None
                packages.update(name.partition(".")[0] for name in names)
        return packages

    def _list(self, path: str) -> list[str] | None:
        if path not in self._listings:
            try:
                self._listings[path] = os.listdir(path)
            except FileNotFoundError:
                self._listings[path] = []
            except (OSError, ValueError):  # Such as a zip file.
                self._listings[path] = None
        return self._listings[path]


@dataclass
class Conditions:
    """What was read, each with the answer that `Surroundings` gave in the template."""

    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, object] = field(default_factory=dict)
    folders: dict[str, object] = field(default_factory=dict)
    packages: dict[str, object] = field(default_factory=dict)

    def hold(self, now: Surroundings) -> bool:
        return (
            all(now.environment.get(name) == was for name, was in self.variables.items())
            and all(now.file(path) == was for path, was in self.files.items())
            and all(now.folder(path) == was for path, was in self.folders.items())
            and all(
                not now.may_have_moved(name) or now.package(name) == was
                for name, was in self.packages.items()
            )
        )
