"""Takes numpy, pandas, polars and pyarrow values apart into stores, without reading any element.

A subclass is read as its base class, so that nothing that it overrides runs.
"""

import functools
import itertools
from typing import Any

from . import inert, masking, memory, ndarrays, stores
from .memory import Unreadable

_MAX_NAME = 200


class Array:
    """An array, a series or a frame, as it was when it was recognised."""

    library: str
    is_frame = False
    is_masked = False
    shape: list[int]
    # The only store of what is not a frame. Of numpy's, it has any number of dimensions.
    store: Any
    name: object = None

    def column(self, position: int) -> Any:
        return self.store

    def dtype_name(self, position: int) -> str:
        return stores.dtype_name(self.column(position))

    def column_names(self, count: int) -> list[Any]:
        return [self.name]

    def size(self) -> int:
        return stores.size(self.store)


class Numpy(Array):
    library = "numpy"

    def __init__(self, value: Any, base: Any) -> None:
        self.store = base.view(value, base)
        self.shape = list(self.store.shape)
        if type(value) is not base:
            self.is_masked = "MaskedArray" in map(inert.class_name, inert.ancestors(type(value)))
        self.mask = ndarrays.plain(inert.attributes(value).get("_mask")) if self.is_masked else None


class Pandas(Array):
    library = "pandas"

    def __init__(self, value: Any, base: Any) -> None:
        state = inert.attributes(value)
        manager = state["_mgr"]
        self._blocks, axes = manager.blocks, list(manager.axes)
        self.index, self.is_frame = axes[-1], len(axes) == 2
        self.shape = [len(axis) for axis in reversed(axes)]
        if self.is_frame:
            self.columns = axes[0]
            self._places: Any = manager._blknos, manager._blklocs
            self._names: list[Any] = []
            self._stores: dict[int, Any] = {}
        else:
            self.store, self.name = self._blocks[0].values, state.get("_name")

    def column(self, position: int) -> Any:
        if not self.is_frame:
            return self.store
        if position not in self._stores:
            values, row = self._find(position)
            if (array := ndarrays.plain(values)) is not None:
                values = array[row]
            elif stores.is_known(values) and values.ndim == 2:
                values = values[row]
            self._stores[position] = values
        return self._stores[position]

    def _find(self, position: int) -> tuple[Any, int]:
        """The block's values that hold a column, and its row in them."""
        blocks, rows = self._places
        if blocks is None or rows is None:
            if len(self._blocks) == 1 and type(run := self._blocks[0].mgr_locs.indexer) is slice:
                return self._blocks[0].values, range(self.shape[1])[run].index(position)
            # pandas would keep its answer, which is wrong if a thread is just adding a column.
            blocks, rows = self._places = dict[int, int](), dict[int, int]()
            for number, block in enumerate(self._blocks):
                places = block.mgr_locs.indexer
                places = range(self.shape[1])[places] if type(places) is slice else places.tolist()
                blocks.update(dict.fromkeys(places, number))
                rows.update(zip(places, itertools.count()))
        return self._blocks[blocks[position]].values, rows[position]

    def column_names(self, count: int) -> list[Any]:
        if not self.is_frame:
            return [self.name]
        if len(self._names) < min(count, self.shape[1]):
            self._names = stores.elements(self.columns, 0, count, masking.window(_MAX_NAME))
        return self._names[:count]

    def size(self) -> int:
        return stores.size(self.index) + sum([stores.size(b.values) for b in self._blocks])


class Polars(Array):
    library = "polars"

    def __init__(self, value: Any, base: Any) -> None:
        plain = base.__new__(base)
        vars(plain).update(inert.attributes(value))
        # A clone shares the buffers, and no other thread can change its shape.
        self.store = plain.clone()
        self.is_frame = inert.class_name(base) == "DataFrame"
        self.shape = list(self.store.shape)
        self.name = None if self.is_frame else self.store.name

    def _series(self, position: int) -> Any:
        return self.store.to_series(position) if self.is_frame else self.store

    def column(self, position: int) -> Any:
        if self.is_read_by_polars(position) and self._is_at_risk:
            raise Unreadable("it may lie in a mapped file that has been cut short")
        return self._series(position)

    def is_read_by_polars(self, position: int) -> bool:
        """polars reads a column's offsets and nulls before it tells where they are."""
        series = self._series(position)
        return bool(series.null_count() or series.dtype.is_nested())

    @functools.cached_property
    def _is_at_risk(self) -> bool:
        return memory.has_truncated_file()

    def dtype_name(self, position: int) -> str:
        return stores.dtype_name(self._series(position))

    def column_names(self, count: int) -> list[Any]:
        return list(self.store.columns[:count]) if self.is_frame else [self.name]

    def size(self) -> int:
        try:
            return sum(
                map(stores.size, map(self.column, range(self.shape[1] if self.is_frame else 1)))
            )
        except Unreadable:
            return 0


class Pyarrow(Array):
    library = "pyarrow"

    def __init__(self, value: Any, base: Any) -> None:
        self.store = value
        self.is_frame = inert.class_name(base) in ("Table", "RecordBatch")
        self.shape = [base.__len__(value)]
        if self.is_frame:
            self.shape.append(value.num_columns)

    def column(self, position: int) -> Any:
        return self.store.column(position) if self.is_frame else self.store

    def column_names(self, count: int) -> list[Any]:
        if not self.is_frame:
            return [None]
        schema = self.store.schema
        return [schema.field(i).name for i in range(min(count, self.shape[1]))]


_CLASSES: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Numpy,
    ("pandas", "DataFrame"): Pandas,
    ("pandas", "Series"): Pandas,
    ("polars", "DataFrame"): Polars,
    ("polars", "Series"): Polars,
    ("pyarrow", "Table"): Pyarrow,
    ("pyarrow", "RecordBatch"): Pyarrow,
    ("pyarrow", "ChunkedArray"): Pyarrow,
    ("pyarrow", "Array"): Pyarrow,
}
_NAMES = {name for _, name in _CLASSES}


def recognise(value: Any) -> Array | None:
    for cls in inert.ancestors(type(value)):
        if (name := inert.class_name(cls)) in _NAMES:
            library = inert.class_module(cls).partition(".")[0]
            if (library, name) in _CLASSES and cls is inert.loaded(library, name):
                if library == "pyarrow" and not stores.is_known(value):
                    return None
                array: Array = _CLASSES[library, name](value, cls)
                return array
    return None
