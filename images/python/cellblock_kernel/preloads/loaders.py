"""Loads a package that takes the place of a preloaded one."""

import builtins
import contextlib
import ctypes
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

# pybind11 and nanobind keep a registry under such a key, and refuse a class that is already in it.
_REGISTRIES = ("__pybind11", "__nb_internals")
_our_registries: tuple[dict[Any, Any], ...] = ({}, {})
_depth = 0


def _swap_registries() -> None:
    python = ctypes.PyDLL(None)
    python.PyInterpreterState_Get.restype = ctypes.c_void_p
    python.PyInterpreterState_GetDict.restype = ctypes.c_void_p
    address = python.PyInterpreterState_GetDict(ctypes.c_void_p(python.PyInterpreterState_Get()))
    homes = ctypes.cast(address, ctypes.py_object).value, vars(builtins)
    for home, aside in zip(homes, _our_registries, strict=True):
        taken = {key: home.pop(key) for key in list(home) if str(key).startswith(_REGISTRIES)}
        home.update(aside)
        aside.clear()
        aside.update(taken)


@contextlib.contextmanager
def _own_registries() -> Iterator[None]:
    global _depth
    _depth += 1
    if _depth == 1:
        _swap_registries()
    try:
        yield
    finally:
        _depth -= 1
        if _depth == 0:
            _swap_registries()


class PackageLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, failed: Callable[[], None]) -> None:
        super().__init__(name, path)
        self._failed = failed

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception:
            self._failed()
            raise


class ExtensionLoader(ExtensionFileLoader):
    """A file that is loaded already keeps its state, so such a one is loaded through a copy."""

    def __init__(self, name: str, path: str, is_loaded: bool) -> None:
        super().__init__(name, path)
        self._is_loaded = is_loaded

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with _own_registries():
            if not self._is_loaded:
                return super().create_module(spec)
            with tempfile.NamedTemporaryFile(suffix=".so") as copy:
                shutil.copyfile(self.path, copy.name)
                module = super().create_module(ModuleSpec(spec.name, self, origin=copy.name))
        module.__file__ = self.path
        return module

    def exec_module(self, module: ModuleType) -> None:
        with _own_registries():
            super().exec_module(module)
