"""Describes one variable, in the form that the host stores."""

from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from . import arrays, inert, masking
from .preview import name_text, preview

Variable = dict[str, Any]

MAX_COLUMNS = 50
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodType)
# Another class's `__sizeof__` may follow a pointer of an object that is closed or half built.
_MEASURED = ("builtins", "collections", "array", "decimal", "re", "_io", "numpy")
_CALLABLE_TYPES = ("ufunc", "_ArrayFunctionDispatcher", "_lru_cache_wrapper", "partial")


def outline(name: str, value: object) -> Variable:
    """What can be said of any value in a few microseconds."""
    cls = type(value)
    class_name = inert.class_name(cls)
    library = inert.class_module(cls).partition(".")[0]
    if issubclass(cls, ModuleType):
        kind = "module"
    elif issubclass(cls, type):
        kind = "class"
    elif issubclass(cls, _FUNCTIONS) or class_name in _CALLABLE_TYPES:
        kind = "function"
    else:
        kind = "value"
    # Only the top package: the modules beneath it move between a library's versions.
    qualified = class_name if library in ("builtins", "__main__", "") else f"{library}.{class_name}"
    return {
        "name": masking.encodable(name),
        "kind": kind,
        "type": masking.encodable(qualified[:200]),
        "preview": masking.ELLIPSIS,
        "size": 0,
    }


def describe(name: str, value: object, array: arrays.Array | None) -> Variable:
    variable = outline(name, value)
    try:
        if array:
            variable["shape"] = array.shape
            variable["size"] = array.size()
            variable.update(_dtypes(array))
        else:
            if base := inert.container_base(value):
                variable["shape"] = [base.__len__(value)]
            variable["size"] = _size(value)
        variable["preview"] = preview(array or value)
    except BaseException:  # A panic in polars is no Exception.
        # Half-built, changed by another thread meanwhile, or of a library version unknown here.
        variable["preview"] = f"<{variable['type']}>"
    return variable


def _size(value: object) -> int:
    """Like `sys.getsizeof` without the collector's header, and only through Python's own C."""
    for cls in inert.ancestors(type(value)):
        method = inert.class_dict(cls).get("__sizeof__")
        if type(method) is MethodDescriptorType and inert.class_module(cls) in _MEASURED:
            return min(max(int(method(value)), 0), 2**63 - 1)
    return 0


def _dtypes(array: arrays.Array) -> Variable:
    if not array.is_frame:
        return {"dtype": masking.label(array.dtype_name(0))}
    columns = [
        {"name": name_text(name), "dtype": masking.label(array.dtype_name(i))}
        for i, name in enumerate(array.column_names(MAX_COLUMNS))
    ]
    return {"columns": columns}
