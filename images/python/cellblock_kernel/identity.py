"""Has the kernel look like a stock one to the libraries that ask whether this is a notebook."""

import os
import sys
from typing import Any, TypeVar

import ipykernel

_Class = TypeVar("_Class", bound=type)


def named_as_stock(cls: _Class) -> _Class:
    """Name a subclass after ipykernel's class. Config sections and checks go by that name."""
    stock: Any = next(base for base in cls.__mro__ if base.__module__.startswith("ipykernel."))
    for attribute in ("__name__", "__qualname__", "__module__"):
        setattr(cls, attribute, getattr(stock, attribute))
    if hasattr(stock, "section_names"):
        # A section that was read twice would append to a list twice.
        sections = stock.section_names.__func__
        once = classmethod(lambda cls: list(dict.fromkeys(sections(cls))))
        cls.section_names = once  # type: ignore[attr-defined]
    return cls


def take_arguments() -> list[str]:
    """Return the kernel's options, and leave in sys.argv none for a cell's parser to trip on."""
    packages = os.path.dirname(os.path.dirname(ipykernel.__file__))
    arguments, sys.argv = sys.argv[1:], [os.path.join(packages, "ipykernel_launcher.py")]
    return arguments


def name_parent() -> None:
    """Jupyter sets this for its kernels. Set any earlier, it would start a thread that polls."""
    os.environ.setdefault("JPY_PARENT_PID", str(os.getppid()))
