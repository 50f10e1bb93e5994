"""Which global names a cell may have touched, and which it certainly wrote."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from . import inert

_WORD = re.compile(r"[^\W\d]\w*")
_MAX_STEPS = 1000


def words(code: str) -> set[str]:
    """Everything that looks like a name. Magics and `eval` keep theirs in strings."""
    return set(_WORD.findall(code if code.isascii() else unicodedata.normalize("NFKC", code)))


def reachable(names: set[str], namespace: dict[Any, Any]) -> set[str]:
    """The names, and those that the user's functions and classes behind them mention."""
    found = set(names)
    waiting = [namespace.get(name) for name in names]
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_STEPS:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) is CodeType:
            waiting += [inner for inner in value.co_consts if type(inner) is CodeType]
            waiting += [namespace.get(name) for name in value.co_names if name not in found]
            found.update(value.co_names)
        else:
            waiting += _code_behind(value, namespace)
    return found


def _code_behind(value: Any, namespace: dict[Any, Any]) -> Iterator[object]:
    cls = type(value)
    if cls is FunctionType:
        if value.__globals__ is namespace:
            yield value.__code__
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # Not yet assigned.
                continue
    elif cls is MethodType or cls is staticmethod or cls is classmethod:
        yield value.__func__
    elif cls is property:
        yield from (value.fget, value.fset)
    elif cls is partial:
        yield value.func
    elif issubclass(cls, type):
        for ancestor in filter(inert.is_users, inert.ancestors(value)):
            yield from list(islice(inert.class_dict(ancestor).values(), _MAX_STEPS))
    elif inert.is_users(cls):
        yield cls


def written(statements: Iterable[ast.stmt]) -> tuple[set[str], set[str]]:
    """The names that finished statements bound, and those whose items or attributes they set.

    Branches are left out: whether one ran shows only in the values.
    """
    bound: set[str] = set()
    altered: set[str] = set()
    waiting: list[ast.AST] = list(statements)
    while waiting:
        match waiting.pop():
            case ast.Name(id=name, ctx=ast.Store()):
                bound.add(name)
            case ast.Subscript(value=owner) | ast.Attribute(value=owner):
                while isinstance(owner, ast.Subscript | ast.Attribute):
                    owner = owner.value
                if isinstance(owner, ast.Name):
                    altered.add(owner.id)
            case ast.Assign(targets=parts) | ast.Delete(targets=parts):
                waiting += parts
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                waiting += parts
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
                waiting.append(target)
            case ast.Expr(value=ast.NamedExpr(target=target)) | ast.Starred(value=target):
                waiting.append(target)
            case ast.For() | ast.AsyncFor() as loop:
                waiting += [loop.target, *_until_branch(loop.body)]
            case ast.With() | ast.AsyncWith() as block:
                waiting += [item.optional_vars for item in block.items if item.optional_vars]
                waiting += block.body
            case ast.Try(finalbody=body):
                waiting += body
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                bound.update(alias.asname or alias.name.partition(".")[0] for alias in aliases)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() as definition:
                bound.add(definition.name)
    return bound, altered


def _until_branch(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A loop's statements before the first that might skip the rest."""
    for statement in body:
        if isinstance(statement, ast.If | ast.Try | ast.Match | ast.Break | ast.Continue):
            return
        yield statement
