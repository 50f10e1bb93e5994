"""Reads rows of a store: whatever holds one column or index in numpy, pandas, polars or pyarrow.

A library's code runs only on copies, which `ndarrays` and `arrowvalues` make safely. So it cannot
fault, and it fills no cache of the user's value and adds no view to its copy-on-write count.
"""

import bisect
from typing import Any

from . import arrowvalues, inert, memory, ndarrays
from .memory import Unreadable

LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
# Where pandas' arrays keep what has one element for each row.
_PARTS = ("_data", "_mask", "_left", "_right", "_pa_array")
# numpy works these out anew each time, in Python.
_NUMPY_NAMES = {"<i8": "int64", "<f8": "float64", "|b1": "bool", "|O": "object"}
_COPY_DEPTH = 3
_POLARS_OWN = ("Categorical", "Enum", "Object")  # Never borrowed: polars encodes these itself.
_POLARS_VARIABLE = ("String", "Binary", "List", "Array", "Struct")


def is_known(store: object) -> bool:
    """Whether this is the libraries' own storage, and not somebody's extension array."""
    return inert.library(store) in LIBRARIES


def dtype(store: Any) -> Any:
    return store.type if inert.library(store) == "pyarrow" else store.dtype


def dtype_name(store: Any) -> str:
    if (array := ndarrays.plain(store)) is not None:
        return _NUMPY_NAMES.get(array.dtype.str) or str(array.dtype)
    if not is_known(store):
        return inert.class_name(type(store))
    kind = dtype(store)
    return str(kind) if is_known(kind) else inert.class_name(type(kind))


def parts(store: Any) -> list[Any]:
    """The stores that a pandas array or index is made of."""
    state = vars(store)
    match inert.class_name(type(store)):
        case "RangeIndex":
            return []
        case "MultiIndex":
            return [*state["_codes"], *state["_levels"]]
        case "SparseArray":
            return [state["_sparse_values"], state["_sparse_index"].indices]
    return [state[name] for name in _PARTS if name in state] or [store._ndarray]


def size(store: Any) -> int:
    if (array := ndarrays.plain(store)) is not None:
        return int(array.nbytes)
    match inert.library(store), inert.class_name(type(store)):
        case "pyarrow", _:
            return int(store.get_total_buffer_size())  # `nbytes` reads offsets.
        case "polars", _:
            is_variable = inert.class_name(type(store.dtype)) in _POLARS_VARIABLE
            return arrowvalues.size(store) if is_variable else int(store.estimated_size())
        case "pandas", "RangeIndex":
            return int(store.nbytes)
        case "pandas", "Categorical":
            return size(store._ndarray) + size(store.dtype.categories)
        case "pandas", _:
            return sum(map(size, parts(store)))
    return 0


def elements(
    store: Any, start: int, stop: int, characters: int, limit: int = memory.MAX_BYTES
) -> list[Any]:
    """Some rows' values. Texts may be cut past `characters`, and at most `limit` bytes are read."""
    if (array := ndarrays.plain(store)) is not None:
        return _numpy_elements(array[start:stop], limit)
    library, name = inert.library(store), inert.class_name(type(store))
    if library == "polars" and inert.class_name(type(store.dtype)) in _POLARS_OWN:
        return list(store[start:stop])
    if library in ("polars", "pyarrow"):
        return arrowvalues.shown(store, start, stop, characters, limit)
    if library != "pandas":
        raise Unreadable(f"only its own code can read a {name}")

    def looked_up(codes: Any, values: Any) -> list[Any]:
        return decoded(elements(codes, start, stop, 0), values, characters, float("nan"))

    state = vars(store)
    if name == "RangeIndex":
        return list(store._range[start:stop])
    if name == "MultiIndex":
        return list(zip(*map(looked_up, state["_codes"], state["_levels"]), strict=True))
    if name == "Categorical":
        return looked_up(store._ndarray, store.dtype.categories)
    if name.endswith("Index"):
        return elements(state["_data"], start, stop, characters, limit)
    if "_pa_array" in state:
        values = elements(state["_pa_array"], start, stop, characters, limit)
        return [store.dtype.na_value if value is None else value for value in values]
    return list(copy(store, start, stop))


def decoded(codes: list[int], store: Any, characters: int, missing: object) -> list[Any]:
    """The store's values at these places. A negative one stands for a missing value."""
    used = {code for code in codes if code >= 0}
    if used and max(used) - min(used) < 8 * len(used):
        runs = [(min(used), max(used) + 1)]
    else:
        runs = [(code, code + 1) for code in used]
    found: dict[int, Any] = {}
    for start, stop in runs:
        found.update(enumerate(elements(store, start, stop, characters), start))
    if not used <= found.keys():
        raise Unreadable
    return [found.get(code, missing) for code in codes]


def _numpy_elements(array: Any, limit: int) -> list[Any]:
    memory.check_size(array.nbytes, limit)
    kind = array.dtype.kind
    if kind in "OT" and array.ndim == 1:
        return ndarrays.objects(array)
    array = ndarrays.copy(array)
    is_pythons = kind in "iubV" or array.dtype.char == "d"
    return list(array.tolist() if is_pythons and array.ndim == 1 else array)


def is_index(value: object) -> bool:
    return inert.library(value) == "pandas" and inert.is_a(value, inert.loaded("pandas", "Index"))


def copy(store: Any, start: int, stop: int) -> Any:
    """Some rows, whole, as a store of the same kind that shares no memory with anything."""
    if (array := ndarrays.plain(store)) is not None:
        return ndarrays.copy(array[start:stop], _COPY_DEPTH)
    match inert.library(store):
        case "pandas":
            return (_copy_index if is_index(store) else _copy_pandas)(store, start, stop)
        case "numpy":
            raise Unreadable("it belongs to a numpy that is no longer imported")
        case "pyarrow":
            return _copy_pyarrow(store, start, stop)
        case "polars" if inert.class_name(type(store.dtype)) not in _POLARS_OWN:
            values = arrowvalues.exact(store, start, stop)
            return type(store)(store.name, values, dtype=store.dtype, strict=False)
    return store[start:stop]  # polars' own, or somebody's extension array that was asked for.


def _whole(store: Any) -> Any:
    return copy(store, 0, len(store))


def _copy_index(index: Any, start: int, stop: int) -> Any:
    cls, state = type(index), vars(index)
    if inert.class_name(cls) == "RangeIndex":
        return cls.from_range(index._range[start:stop], name=index.name)
    if inert.class_name(cls) == "MultiIndex":
        codes = [copy(level, start, stop) for level in state["_codes"]]
        return cls(list(map(_whole, state["_levels"])), codes, names=index.names)
    return cls._simple_new(copy(state["_data"], start, stop), name=index.name)


def _copy_pandas(store: Any, start: int, stop: int) -> Any:
    cls, state = type(store), vars(store)
    if inert.class_name(cls) == "Categorical":
        categories = _whole(store.dtype.categories)
        return cls.from_codes(copy(store._ndarray, start, stop), categories, store.dtype.ordered)
    if inert.class_name(cls) == "SparseArray":
        values, places = parts(store)
        stop = min(stop, len(store))
        first, last = (
            bisect.bisect_left(range(len(places)), row, key=lambda i: copy(places, i, i + 1)[0])
            for row in (start, stop)
        )
        index = type(store.sp_index.to_int_index())(stop - start, copy(places, first, last) - start)
        return cls._simple_new(copy(values, first, last), index, store.dtype)
    copies = {name: copy(state[name], start, stop) for name in _PARTS if name in state}
    if not copies:
        return store._from_backing_data(copy(store._ndarray, start, stop))
    if len(set(map(len, copies.values()))) > 1:
        raise Unreadable
    if "_left" in copies:
        return cls._simple_new(copies["_left"], copies["_right"], store.dtype)
    if "_pa_array" in copies:
        copies["_pa_array"] = inert.loaded("pyarrow", "chunked_array")([copies["_pa_array"]])
    twin = object.__new__(cls)
    vars(twin).update(state, **copies, _cache={})
    return twin


def _copy_pyarrow(store: Any, start: int, stop: int) -> Any:
    make, kind = inert.loaded("pyarrow", "array"), store.type
    chunks = store.chunks if hasattr(store, "chunks") else [store]
    if hasattr(kind, "index_type") and len(chunks) == 1:  # Its order may have a meaning.
        codes, values = copy(chunks[0].indices, start, stop), _whole(chunks[0].dictionary)
        return type(chunks[0]).from_arrays(codes, values, ordered=kind.ordered)
    return make(arrowvalues.exact(store, start, stop), kind)
