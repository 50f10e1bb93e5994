"""Looks at objects without running any code of theirs.

`isinstance` may read a `__class__` property, and hashing a class or reading its attributes
may call its metaclass. So classes are compared by identity and read through `type` itself.
"""

import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

_TYPE: Mapping[str, Any] = vars(type)
_CONTAINERS = (list, dict, tuple, set, frozenset, deque)


def is_a(value: object, base: type) -> bool:
    return type.__subclasscheck__(base, type(value))


def ancestors(cls: type) -> tuple[type, ...]:
    return tuple(_TYPE["__mro__"].__get__(cls))


def class_dict(cls: type) -> Mapping[str, Any]:
    members: Mapping[str, Any] = _TYPE["__dict__"].__get__(cls)
    return members


def class_name(cls: type) -> str:
    return str.__str__(_TYPE["__name__"].__get__(cls))


def class_module(cls: type) -> str:
    try:
        module = _TYPE["__module__"].__get__(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def library(value: object) -> str:
    """The top package of the value's class."""
    return class_module(type(value)).partition(".")[0]


def is_users(cls: type) -> bool:
    return class_module(cls) == "__main__"


def attributes(value: object) -> dict[Any, Any]:
    """The object's own `__dict__`, or an empty one."""
    for cls in ancestors(type(value)):
        getter: Any = class_dict(cls).get("__dict__")
        if type(getter) is GetSetDescriptorType or type(getter) is MemberDescriptorType:
            found = getter.__get__(value)
            return found if type(found) is dict else {}
    return {}


def fields(value: object, limit: int) -> list[tuple[str, object]]:
    """The first attributes that the object stores, in its `__dict__` or a user's slots."""
    found = list(islice(attributes(value).items(), limit))
    for cls in ancestors(type(value)):
        if is_users(cls) and "__slots__" in class_dict(cls):
            for name, slot in list(islice(class_dict(cls).items(), 4 * limit)):
                if type(slot) is MemberDescriptorType:
                    try:
                        found.append((name, slot.__get__(value)))
                    except AttributeError:
                        continue
    return [pair for pair in found[:limit] if type(pair[0]) is str]


def loaded(module: str, name: str) -> Any:
    """A member of a module that is already imported, or None."""
    found = sys.modules.get(module)
    if type(found) is ModuleType:
        return found.__dict__.get(name)
    # Read past `__getattribute__`, with which a lazy module would import itself.
    return attributes(found).get(name) if is_a(found, ModuleType) else None


def container_base(value: object) -> Any:
    """The built-in container that the value is or extends, or None."""
    cls = type(value)
    for base in _CONTAINERS:
        if issubclass(cls, base):
            return base
    return None


def first_items(value: Any, base: Any, count: int) -> list[Any]:
    """A container's first elements, as pairs for a dict."""
    if base is not dict:
        return list(islice(base.__iter__(value), count))
    items: Iterable[Any] = dict.items(value)
    # An OrderedDict has an order of its own, but hashes its keys to walk it.
    if type(value) is OrderedDict and len(value) <= 1000 and all(type(k) is str for k, _ in items):
        items = value.items()
    return list(islice(items, count))
