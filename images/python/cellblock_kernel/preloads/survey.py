"""Notes which modules the preloads bring in, and what each package reads as it is imported."""

import builtins
import contextlib
import importlib
import io
import os
import pathlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader
from types import FrameType
from typing import Any

from .. import inert
from . import libraries
from .conditions import Conditions, Surroundings, can_change
from .filters import AddedFilters
from .spies import Spies


def package_of(module: str) -> str:
    return module.partition(".")[0]


@dataclass(eq=False)
class Bundle:
    """The modules of one package that came with one step, such as the import of pyplot."""

    package: str
    step: int
    filters: AddedFilters  # Those of its whole step.
    modules: dict[str, Any] = field(default_factory=dict)
    # The bundles that a cold import would bring in too, and this one.
    needs: set["Bundle"] = field(default_factory=set)
    conditions: Conditions = field(default_factory=Conditions)
    libraries: set[str] = field(default_factory=set)  # The shared ones that it was first to load.


class Survey:
    def __init__(self, spies: Spies) -> None:
        self._seen = set(sys.modules)
        # These are the same in a kernel that starts cold.
        self._left_alone = {*map(package_of, self._seen), *sys.stdlib_module_names}
        self._mapped = libraries.mapped()
        self._bundles: list[Bundle] = []
        self._steps = 0
        # What was read, by the name of the module that read it and then by kind.
        self._reads: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._watch(spies)

    def _watch(self, spies: Spies) -> None:
        spies.watch(type(os.environ), "__getitem__", self._on_variable)
        owner: object
        for owner, name in (
            *((os, name) for name in ("stat", "lstat", "access", "open")),
            *((os.path, name) for name in ("exists", "isfile", "isdir")),
            (builtins, "open"),
            (io, "open"),
        ):
            spies.watch(owner, name, lambda _, path=None, *rest: self._on_path("files", path))
        for owner, name in ((os, "listdir"), (os, "scandir"), (pathlib.Path, "glob")):
            spies.watch(owner, name, lambda _, path=".", *rest: self._on_path("folders", path))
        spies.watch(builtins, "__import__", self._on_import)
        spies.watch(importlib, "import_module", self._on_import)
        # A library can load more as it starts, as FreeType does HarfBuzz.
        for name in ("create_module", "exec_module"):
            spies.watch(ExtensionFileLoader, name, self._on_extension)

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        filters = list(warnings.filters)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._bundle_new_modules(AddedFilters(filters))

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """This sees the imports of compiled code too, and searches for optional packages."""
        self._note("imports", package_of(name))

    def _on_import(self, _: object, name: str, *rest: object) -> None:
        is_relative = name.startswith(".") or (len(rest) == 4 and rest[3])
        if not is_relative:
            self._note("imports", package_of(name))

    def _on_variable(self, _: object, environ: object, name: object) -> None:
        if isinstance(name, str | bytes):
            self._note("variables", os.fsdecode(name))

    def _on_path(self, kind: str, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            self._note(kind, os.fsdecode(path))

    def _on_extension(self, _: object, loader: ExtensionFileLoader, *rest: object) -> None:
        before, self._mapped = self._mapped, libraries.mapped()
        itself = os.path.realpath(loader.path)
        self._reads[loader.name]["libraries"] |= self._mapped - before - {itself}

    def _note(self, kind: str, what: str) -> None:
        """Charge the innermost module that is being imported, or else the innermost that runs."""
        reader = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            name = frame.f_globals.get("__name__")
            if type(name) is str and package_of(name) not in self._left_alone:
                if frame.f_code.co_name == "<module>":
                    reader = name
                    break
                reader = reader or name
            frame = frame.f_back
        if reader is not None:
            self._reads[reader][kind].add(what)

    def _bundle_new_modules(self, filters: AddedFilters) -> None:
        self._steps += 1
        new: dict[str, Bundle] = {}
        for name, module in list(sys.modules.items()):
            if name not in self._seen and self._is_hidden(package := package_of(name)):
                bundle = new.setdefault(package, Bundle(package, self._steps, filters))
                bundle.modules[name] = module
        self._seen.update(sys.modules)
        self._bundles += new.values()

    def _is_hidden(self, package: str) -> bool:
        # What was not imported under its own name, such as Cython's run time, is never asked for.
        spec = inert.loaded(package, "__spec__")
        return package not in self._left_alone and spec is not None and spec.name == package

    def bundles(self, now: Surroundings) -> list[Bundle]:
        for bundle in self._bundles:
            read: dict[str, set[str]] = defaultdict(set)
            for name in bundle.modules:
                for kind, found in self._reads.get(name, {}).items():
                    read[kind] |= found
            imported = read["imports"] | {bundle.package}
            bundle.needs = {
                b for b in self._bundles if b.package in imported and b.step <= bundle.step
            }
            # A package that is there answers for itself. One that is not may be installed later.
            sought = imported - sys.modules.keys() - self._left_alone
            if bundle.package in bundle.modules:
                sought.add(bundle.package)
            bundle.conditions = Conditions(
                {name: now.environment.get(name) for name in read["variables"]},
                {path: now.file(path) for path in _changeable(read["files"])},
                {path: now.folder(path, bundle.package) for path in _changeable(read["folders"])},
                {name: now.package(name) for name in sought},
            )
            bundle.libraries = read["libraries"]
        for through in self._bundles:
            for bundle in self._bundles:
                if through in bundle.needs:
                    bundle.needs |= through.needs
        return self._bundles


def _changeable(paths: set[str]) -> set[str]:
    """A path in the working folder is taken to follow that folder, unless home is in it too."""
    here, home = f"{os.getcwd()}/", os.path.expanduser("~/")
    inside = {path for path in paths if f"{path}/".startswith(here) and not home.startswith(here)}
    return set(filter(can_change, paths - inside)) | {os.path.relpath(path) for path in inside}
