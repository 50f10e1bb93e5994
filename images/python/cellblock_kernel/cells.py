"""The execution in progress. Each subshell sees its own."""

import ast
import contextlib
import functools
import os
from collections.abc import Container, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from . import interrupts, placement


@dataclass
class Cell:
    code: str
    silent: bool
    describe: bool
    is_submitted: bool  # Through Cellblock's own API, and not by a Jupyter client.
    actions: list[dict[str, str]] = field(default_factory=list)
    # The top-level statements that ran to their end.
    finished: list[ast.stmt] = field(default_factory=list)
    # The statements yet to run, in the innermost block of code: magics can nest them.
    upcoming: Iterator[ast.stmt] = field(default_factory=lambda: iter(()))
    # How many blocks of code are under way, and the outermost one's running statement.
    depth: int = 0
    statement: object = None
    # The lines where %checkpoint and %rollback may be called.
    final_lines: Container[int] = ()
    # The cell is nothing but %undo or %redo.
    is_lone_move: bool = False
    ended: bool = False


_current: ContextVar[Cell | None] = ContextVar("cellblock_cell", default=None)


def current() -> Cell | None:
    cell = _current.get()
    # An asyncio task keeps the context of the cell that started it.
    return None if cell is None or cell.ended else cell


def _field(mapping: object, key: str) -> object:
    return mapping.get(key) if isinstance(mapping, dict) else None


@contextlib.contextmanager
def _environment(given: object) -> Iterator[None]:
    """Set variables for one execution alone."""
    before: dict[str, str | None] = {}
    try:
        for name, value in given.items() if isinstance(given, dict) else ():
            with contextlib.suppress(TypeError, ValueError, OSError):  # the cell must still run
                old = os.environ.get(name)
                os.environ[name] = value
                before[name] = old
        yield
    finally:
        for name, old in before.items():
            if old is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = old


@contextlib.contextmanager
def running(request: dict[str, Any]) -> Iterator[None]:
    code = _field(request.get("content"), "code")
    options = _field(request.get("metadata"), "cellblock")
    cell = Cell(
        code=code if isinstance(code, str) else "",
        silent=bool(_field(request.get("content"), "silent")),
        describe=_field(options, "describe") is True,
        is_submitted=options is not None,
    )
    token = _current.set(cell)
    try:
        with _environment(_field(options, "env")):
            yield
    finally:
        cell.ended = True
        _current.reset(token)


def install(shell: Any) -> None:
    """Note the statements that finish. IPython runs one code object for each, in order."""
    run_ast_nodes, run_code = shell.run_ast_nodes, shell.run_code

    @functools.wraps(run_ast_nodes)
    async def run_statements(nodelist: list[ast.stmt], *args: Any, **kwargs: Any) -> Any:
        cell = current()
        if cell is None:
            return await run_ast_nodes(nodelist, *args, **kwargs)
        if not cell.depth and placement.may_have_magic(cell.code):
            try:
                cell.final_lines = placement.final_lines(nodelist)
                cell.is_lone_move = placement.is_lone_move(nodelist)
            except placement.MisplacedMagic as error:
                if result := kwargs.get("result"):
                    result.error_before_exec = error
                shell.showtraceback()
                return True
        outer, cell.upcoming = cell.upcoming, iter(nodelist)
        cell.depth += 1
        try:
            return await run_ast_nodes(nodelist, *args, **kwargs)
        finally:
            cell.upcoming = outer
            cell.depth -= 1

    @functools.wraps(run_code)
    async def run_statement(code_obj: Any, *args: Any, **kwargs: Any) -> Any:
        cell = current()
        if cell is None:
            return await run_code(code_obj, *args, **kwargs)
        interrupts.begin_statement(code_obj)
        if cell.depth == 1:
            cell.statement = code_obj
        statement = next(cell.upcoming, None)
        failed = await run_code(code_obj, *args, **kwargs)
        if statement and not failed:
            cell.finished.append(statement)
        return failed

    shell.run_ast_nodes, shell.run_code = run_statements, run_statement
