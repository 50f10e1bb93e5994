"""Watches calls of functions for a while, and then puts the functions back."""

import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from .. import inert


class _Spy:
    """A class, since a function that a library keeps in a class would become a method there."""

    def __init__(self, original: Any, after: Callable[..., None]) -> None:
        self.__wrapped__ = original
        self.after: Callable[..., None] | None = after

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = None
        try:
            result = self.__wrapped__(*args, **kwargs)
            return result
        finally:
            if self.after is not None:
                self.after(result, *args, *kwargs.values())

    def __get__(self, instance: object, owner: object = None) -> Any:
        is_method = instance is not None and hasattr(self.__wrapped__, "__get__")
        return MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    # Libraries ask whether a function is in a set such as os.supports_fd.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class Spies:
    def __init__(self) -> None:
        self._placed: list[tuple[Any, str, _Spy, bool]] = []

    def watch(self, owner: Any, name: str, after: Callable[..., None]) -> None:
        """After each call, `after` gets the result, or None if it failed, and the arguments."""
        spy = _Spy(getattr(owner, name), after)
        self._placed.append((owner, name, spy, name in vars(owner)))
        setattr(owner, name, spy)

    def __enter__(self) -> "Spies":
        return self

    def __exit__(self, *_: object) -> None:
        for owner, name, spy, was_own in self._placed:
            spy.after = None
            if vars(owner).get(name) is not spy:  # A library has put its own around it.
                continue
            if was_own:
                setattr(owner, name, spy.__wrapped__)
            else:
                delattr(owner, name)
        for module in list(sys.modules.values()):  # As after `from os import stat`.
            members = inert.attributes(module)
            for name in [name for name, value in members.items() if type(value) is _Spy]:
                members[name] = members[name].__wrapped__
