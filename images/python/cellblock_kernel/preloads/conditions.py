"""What an import found around it. Where a session differs, the import must be done anew."""

import os
import stat
import sys
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import PathFinder
from importlib.metadata import PathDistribution
from pathlib import Path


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


def _version(folder: str) -> object:
    try:
        found = os.stat(folder)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_mtime_ns


def _list(folder: str) -> list[str] | None:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
    except (OSError, ValueError):  # Such as a zip file.
        return None


def _has_plug_ins(distribution: str, package: str) -> bool:
    return distribution.endswith((".dist-info", ".egg-info")) and any(
        package in entry.group for entry in PathDistribution(Path(distribution)).entry_points
    )


class Template:
    """What the preloads found. Most sessions need only see that it is unchanged."""

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self.encoded_environment = dict(os.environb)
        self.fixed_path = {entry for entry in sys.path if not can_change(entry)}
        changeable = [entry or "." for entry in sys.path if entry not in self.fixed_path]
        self.listings = {(entry, _version(entry)): _list(entry) for entry in changeable}


class Surroundings:
    """The session as it is now. It makes few system calls, since they are dear in gVisor."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._listings: dict[str, list[str] | None] = {}

    @cached_property
    def environment(self) -> dict[str, str]:
        # Decoding it would be a quarter of the work of a handover.
        if getattr(os.environ, "_data", None) == self._template.encoded_environment:
            return self._template.environment
        return dict(os.environ)

    def file(self, path: str) -> object:
        try:
            found = os.stat(path)
        except OSError:
            return None
        if stat.S_ISREG(found.st_mode):
            return found.st_size, found.st_mtime_ns
        return stat.S_IFMT(found.st_mode)

    def folder(self, path: str, reader: str) -> object:
        names = self._list(path) or []
        if path == "." or path in sys.path:  # It was listed in search of plug-ins.
            names = [name for name in names if _has_plug_ins(os.path.join(path, name), reader)]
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
        if not self._template.fixed_path.issubset(entries):
            return None
        packages: set[str] = set()
        for entry in entries:
            if entry not in self._template.fixed_path:
                if (names := self._list(entry or ".")) is None:
                    return None
                packages.update(name.partition(".")[0] for name in names)
        return packages

    def _list(self, path: str) -> list[str] | None:
        if path not in self._listings:
            known = self._template.listings.get((path, _version(path)))
            self._listings[path] = _list(path) if known is None else known
        return self._listings[path]


@dataclass
class Conditions:
    """What was read, each with the answer that `Surroundings` gave in the template."""

    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, object] = field(default_factory=dict)
    folders: dict[str, object] = field(default_factory=dict)
    packages: dict[str, object] = field(default_factory=dict)

    def hold(self, now: Surroundings, reader: str) -> bool:
        return (
            all(now.environment.get(name) == was for name, was in self.variables.items())
            and all(now.file(path) == was for path, was in self.files.items())
            and all(now.folder(path, reader) == was for path, was in self.folders.items())
            and all(
                not now.may_have_moved(name) or now.package(name) == was
                for name, was in self.packages.items()
            )
        )
