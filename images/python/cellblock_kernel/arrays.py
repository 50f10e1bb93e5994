"""Reads numpy, pandas and polars values, if the user has imported those libraries.

A subclass is read as its base class, so that nothing that it overrides runs.
"""

from dataclasses import dataclass
from typing import Any

from . import inert

_LIBRARIES = (
    ("numpy", "ndarray"),
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("polars", "DataFrame"),
    ("polars", "Series"),
)


@dataclass
class Array:
    library: str
    is_frame: bool
    # An instance of exactly the library's class, sharing the data.
    plain: Any
    # False where the elements are not the value (a masked array), or reading may fault (a map).
    readable: bool = True

    @property
    def shape(self) -> list[int]:
        return [int(length) for length in self.plain.shape]

    def column(self, position: int) -> Any:
        """The storage of a frame's column, or of a series, without a copy."""
        if self.library == "polars":
            return self.plain.to_series(position) if self.is_frame else self.plain
        return self.plain._mgr.iget_values(position) if self.is_frame else self.plain._values

    def column_names(self, count: int) -> list[object]:
        names = self.plain.columns[:count]
        return list(names if self.library == "polars" else names.tolist())

    def size(self) -> int:
        if self.library == "numpy":
            return int(self.plain.nbytes)
        if self.library == "polars":
            return int(self.plain.estimated_size())
        stores = [block.values for block in self.plain._mgr.blocks]
        index = self.plain.index
        # A MultiIndex would build its hash table to measure it.
        stores += [*index.codes, *index.levels] if index.nlevels > 1 else [index]
        return sum(int(store.nbytes) for store in stores if is_known(store))


def recognise(value: Any) -> Array | None:
    ancestors = inert.ancestors(type(value))
    for cls in ancestors:
        library = inert.class_module(cls).partition(".")[0]
        name = inert.class_name(cls)
        if (library, name) in _LIBRARIES and cls is inert.loaded(library, name):
            break
    else:
        return None
    base: Any = cls
    if library == "numpy":
        plain = value if type(value) is base else base.view(value, base)
        masked = any(inert.class_name(cls) == "MaskedArray" for cls in ancestors)
        return Array(library, False, plain, not masked and not _is_mapped(value, base))
    if type(value) is not base:
        state = inert.attributes(value)
        if library == "polars":
            plain = base.__new__(base)
            vars(plain).update(state)
        else:
            plain = base._from_mgr(state["_mgr"], state["_mgr"].axes)
            if name == "Series":
                plain._name = state.get("_name")
        value = plain
    return Array(library, name == "DataFrame", value)


def _is_mapped(array: object, ndarray: Any) -> bool:
    owner = array
    while inert.is_a(owner, ndarray):
        owner = ndarray.base.__get__(owner)
    return inert.class_module(type(owner)) == "mmap"


def is_known(store: object) -> bool:
    """Whether this is the libraries' own storage, and not somebody's extension array."""
    return inert.class_module(type(store)).partition(".")[0] in ("numpy", "pandas", "polars")


def head(store: Any, count: int) -> list[object] | None:
    """A column's first elements, or None if they cannot be had safely and cheaply."""
    if not is_known(store):
        return None
    if inert.class_module(type(store)).startswith("polars") and store.dtype.is_nested():
        return None  # One element can be of any size.
    return list(store[:count])


def dtype_name(store: Any) -> str:
    return str(store.dtype) if is_known(store) else inert.class_name(type(store))
