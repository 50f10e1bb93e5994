"""Keeps %checkpoint and %rollback at the end of their cell, and %undo and %redo alone in theirs.

The host acts once the cell has ended. That is the state at the magic's own line only if nothing
runs after it, so any other place is refused.
"""

import ast
from collections.abc import Iterator

from IPython.core.error import UsageError

_WHY = {"checkpoint": "would be saved too", "rollback": "would run first, and then be undone"}
_MAGICS = ("checkpoint", "checkpoints", "rollback")
ALONE = ("undo", "redo")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class MisplacedMagic(UsageError):
    """Unlike a plain UsageError it shows as an error, which no capture of stderr can hide."""

    def __init__(self, magic: str, outcome: str) -> None:
        if magic in ALONE:
            rule = "counts whole cells, and its own is none of them. Put it alone in a cell."
        else:
            rule = (
                f"acts when its cell ends, so code that runs after it {_WHY[magic]}. "
                "Make it the last line of a cell, outside any loop, function, `with` or cell magic."
            )
        super().__init__(f"%{magic} {rule} {outcome}")

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


def _magic(node: ast.AST) -> object:
    """The magic that a node calls. IPython has turned each `%name` into such a call."""
    match node:
        case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant(name), *_]):
            return name
    return None


def _final_calls(block: list[ast.stmt]) -> Iterator[ast.expr]:
    """The calls of our magics after which nothing of a block runs, but for more of them."""
    for statement in reversed(block):
        match statement:
            case ast.Expr(call) if _magic(call) in _MAGICS:
                yield call
                continue
            case ast.If():
                branches = [statement.body, statement.orelse]
            case ast.Match():
                branches = [case.body for case in statement.cases]
            case ast.Try(finalbody=[]):
                branches = [handler.body for handler in statement.handlers]
                branches.append(statement.orelse or statement.body)
            case ast.Try():
                branches = [statement.finalbody]
            case _:
                return
        for branch in branches:
            yield from _final_calls(branch)
        return


def may_have_magic(code: str) -> bool:
    return any(magic in code for magic in (*_WHY, *ALONE))


def is_lone_move(cell: list[ast.stmt]) -> bool:
    match cell:
        case [ast.Expr(call)]:
            return _magic(call) in ALONE
    return False


def final_lines(cell: list[ast.stmt]) -> set[int]:
    """The lines where the magics may be called. It refuses a cell that has one elsewhere."""
    if is_lone_move(cell):
        return set(range(cell[0].lineno, (cell[0].end_lineno or 0) + 1))
    final = set(_final_calls(cell))
    unseen: list[ast.AST] = list(cell)
    while unseen:
        node = unseen.pop()
        magic = _magic(node)
        if isinstance(magic, str) and magic in (*_WHY, *ALONE) and node not in final:
            raise MisplacedMagic(magic, "None of this cell has run.")
        if not isinstance(node, _DEFINITIONS):  # What is in one is refused when it is called.
            unseen.extend(ast.iter_child_nodes(node))
    return {line for call in final for line in range(call.lineno, (call.end_lineno or 0) + 1)}
