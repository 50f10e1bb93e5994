"""Keeps preloaded modules out of sight, and hands them over when a session imports them.

A module is handed over only if importing it now would give the same. Otherwise Python imports it
anew, as in a kernel that started cold.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import inert
from . import libraries
from .conditions import Surroundings, Template
from .loaders import ExtensionLoader, PackageLoader
from .survey import Bundle, Survey, package_of

# Compiled code reads variables unseen. A package's own are those that begin with its name, or so.
_OTHER_PREFIXES = {"numpy": ("NPY_",), "tensorflow": ("TF_",), "torch": ("PYTORCH_",)}


class _Handover:
    """The loader of a module that has run already."""

    def __init__(self, module: Any) -> None:
        self._module, self._spec = module, getattr(module, "__spec__", None)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec


class Shelf:
    def __init__(self, survey: Survey) -> None:
        self._template = Template()
        self._bundles = survey.bundles(Surroundings(self._template))
        self._by_module = {name: bundle for bundle in self._bundles for name in bundle.modules}
        self._waiting = set(self._bundles)
        self._dropped: set[Bundle] = set()
        loaded = (path for bundle in self._bundles for path in bundle.libraries)
        self._libraries = libraries.Unclaimed(loaded, self._template.environment)
        self._stuck = {
            b.package for b in self._bundles if not libraries.can_load_twice(b.package, b.libraries)
        }
        self._reported: set[str] = set()
        # Where a package has a submodule of a later bundle as its attribute.
        self._bindings: dict[Bundle, list[tuple[dict[str, Any], str, object]]] = {}
        for bundle in self._bundles:
            self._bindings[bundle] = list(_outer_bindings(bundle))
            bundle.filters.withdraw()
        self._hide(self._bundles)
        sys.meta_path.insert(0, self)

    def member(self, module: str, name: str) -> Any:
        """A member of a module that waits here, or None."""
        bundle = self._by_module.get(module)
        if bundle is None or bundle not in self._waiting:
            return None
        return inert.attributes(bundle.modules[module]).get(name)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Show all modules for a while, in a kernel that has no user yet."""
        waiting = [bundle for bundle in self._bundles if bundle in self._waiting]
        self._outdated(waiting, Surroundings(self._template))  # This too should be warm.
        self._show(waiting)
        try:
            yield
        finally:
            self._hide(waiting)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """Python holds its import lock while this runs."""
        bundle, package = self._by_module.get(name), package_of(name)
        now = Surroundings(self._template)
        if self._libraries.paths and name == package and name not in sys.stdlib_module_names:
            self._follow_variables(now)
        # A mere search, a reload or a lazy loader needs the module's true spec.
        if bundle and sys._getframe(1).f_back.f_code.co_name == "_find_and_load_unlocked":  # type: ignore[union-attr]
            if bundle in self._waiting:
                self._take(bundle, now)
            # Another thread may have taken it since Python looked in sys.modules.
            if (module := bundle.modules[name]) is not None and sys.modules.get(name) is module:
                spec = module.__spec__ = ModuleSpec(name, _Handover(module))  # type: ignore[arg-type]
                return spec
        if any(dropped.package == package for dropped in self._dropped):
            return self._find_replacement(name, path, bundle)
        return None

    def _take(self, bundle: Bundle, now: Surroundings) -> None:
        needed = [need for need in self._bundles if need in bundle.needs]
        wanted = [need for need in needed if need in self._waiting]
        # It is safest to import a package anew as a whole, so its later bundles have a say.
        packages = {need.package for need in wanted if need.package in need.modules}
        judged = [b for b in self._waiting if b in wanted or b.package in packages]
        outdated = self._outdated(judged, now)
        packages &= {b.package for b in outdated}
        outdated |= {b for b in judged if b.package in packages}
        outdated |= {need for need in needed if need not in wanted and not self._is_in_use(need)}
        if outdated:
            self._drop(outdated, wanted)
        if bundle in self._waiting:
            try:
                self._hand_over(wanted)
            except KeyboardInterrupt:  # Left half done, numpy could never be imported.
                self._hand_over(wanted)
                raise

    def _drop(self, outdated: set[Bundle], wanted: list[Bundle]) -> None:
        spoilt = {b for b in self._waiting if not outdated.isdisjoint(b.needs)}
        if stuck := sorted(self._stuck.intersection(b.package for b in spoilt if b in wanted)):
            if not outdated <= self._waiting:
                self._report(stuck[0], "it can't work with the packages imported since")
                raise ImportError(f"{stuck[0]} can be imported after a restart", name=stuck[0])
            self._report(stuck[0], "it can't follow the packages, variables or files changed since")
        else:
            # One that is stuck waits on, and so explains itself if it is imported.
            spoilt = {b for b in spoilt if b.package not in self._stuck}
            self._waiting -= spoilt
            self._dropped |= spoilt

    def _hand_over(self, bundles: list[Bundle]) -> None:
        self._waiting.difference_update(bundles)
        self._show(bundles)
        for bundle in bundles:
            bundle.filters.add_once()
            self._libraries.paths -= bundle.libraries

    def _outdated(self, bundles: Iterable[Bundle], now: Surroundings) -> set[Bundle]:
        changed = libraries.differences(self._template.environment, now.environment)
        return {
            bundle
            for bundle in bundles
            if not sys.modules.keys().isdisjoint(bundle.modules)
            or (changed and any(name.startswith(_prefixes(bundle.package)) for name in changed))
            or not bundle.conditions.hold(now, bundle.package)
        }

    def _is_in_use(self, bundle: Bundle) -> bool:
        module = bundle.modules.get(bundle.package)
        return bundle not in self._dropped and (
            module is None or sys.modules.get(bundle.package) is module
        )

    def _follow_variables(self, now: Surroundings) -> None:
        """Any package may use a library that came with a preload, as scikit-learn does OpenMP."""
        for library, missed in self._libraries.follow(now.environment):
            self._report(library, f"it can't follow {', '.join(sorted(missed))}")

    def _find_replacement(
        self, name: str, path: Sequence[str] | None, bundle: Bundle | None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return None
        if type(spec.loader) is ExtensionFileLoader:
            is_loaded = bundle is not None and _is_file_of(bundle.modules[name], spec.origin)
            if bundle is not None and is_loaded:
                self._libraries.paths -= bundle.libraries
            spec.loader = ExtensionLoader(name, spec.origin, is_loaded)
        elif type(spec.loader) is SourceFileLoader and path is None:
            failed = functools.partial(self._report, name, "importing it anew has failed")
            spec.loader = PackageLoader(name, spec.origin, failed)
        else:
            return None
        return spec

    def _report(self, preload: str, trouble: str) -> None:
        if preload in self._reported:
            return
        self._reported.add(preload)
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            # A kernel that restarts among files of the session's own starts cold.
            marker = Path.home() / ".cache" / "cellblock-starts-cold"
            os.makedirs(marker.parent, exist_ok=True)
            marker.touch()
        print(
            f"Cellblock loaded {preload} before this session began, and {trouble}. "
            "Restart the kernel, which then preloads nothing, and run the cells again. "
            "A session with CELLBLOCK_PRELOAD=off in its env starts that way.",
            file=sys.stderr,
        )

    def _show(self, bundles: Iterable[Bundle]) -> None:
        for bundle in bundles:
            sys.modules.update(bundle.modules)
            for parent, name, module in self._bindings[bundle]:
                parent[name] = module

    def _hide(self, bundles: Iterable[Bundle]) -> None:
        for bundle in bundles:
            for name in bundle.modules:
                sys.modules.pop(name, None)
            for parent, name, _ in self._bindings[bundle]:
                parent.pop(name, None)


def _prefixes(package: str) -> tuple[str, ...]:
    return f"{package.upper()}_", *_OTHER_PREFIXES.get(package, ())


def _is_file_of(module: object, path: str) -> bool:
    try:
        return os.path.samefile(inert.attributes(module)["__file__"], path)
    except (KeyError, OSError, TypeError):
        return False


def _outer_bindings(bundle: Bundle) -> Iterator[tuple[dict[str, Any], str, object]]:
    for name, module in bundle.modules.items():
        parent, _, child = name.rpartition(".")
        if parent and parent not in bundle.modules:
            members = inert.attributes(sys.modules.get(parent))
            if members.get(child) is module:
                yield members, child, module
