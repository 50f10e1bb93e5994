"""The magics for checkpoints and undo. They note a wish; the host acts after the cell."""

import inspect
import traceback
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from . import cells, placement

MAX_NAME = 200
MAX_ACTIONS = 16  # The host's limit too.


def parse_name(line: str) -> str:
    """The whole line is the name, without the quotes around it."""
    name = line.strip()
    if name.startswith(("'", '"')):
        if len(name) < 2 or name[-1] != name[0]:
            raise UsageError(f"the name must end with the {name[0]} that it starts with")
        name = name[1:-1]
    if len(name) > MAX_NAME:
        raise UsageError(f"a checkpoint's name has at most {MAX_NAME} characters")
    if not name.isprintable():
        raise UsageError("a checkpoint's name must be printable text on one line")
    return name


def _is_final(cell: cells.Cell) -> bool:
    """Whether the cell's own code called the magic, from a line after which nothing runs."""
    return any(
        frame.f_code is cell.statement and line in cell.final_lines
        for frame, line in traceback.walk_stack(inspect.currentframe())
    )


def _note(action: str, name: str) -> None:
    cell = cells.current()
    if cell is None:
        raise UsageError(f"%{action} works in a cell, not in a callback or a thread")
    is_misplaced = action in placement.ALONE and not cell.is_lone_move
    if is_misplaced or (action != "checkpoints" and not _is_final(cell)):
        raise placement.MisplacedMagic(action, "It did nothing here.")
    if len(cell.actions) >= MAX_ACTIONS:
        raise UsageError(f"a cell may use the checkpoint magics at most {MAX_ACTIONS} times")
    cell.actions.append({"action": action, "name": name})


def checkpoint(line: str) -> None:
    """Save this session, memory and files. It must be the last line of its cell.

    Usage: %checkpoint [name]
    """
    _note("checkpoint", parse_name(line))


def checkpoints(line: str) -> None:
    """List this session's checkpoints, once the cell has ended."""
    if line.strip():
        raise UsageError("%checkpoints takes no argument")
    _note("checkpoints", "")


def rollback(line: str) -> None:
    """Return to the named checkpoint, or the latest. It must be the last line of its cell.

    Usage: %rollback [name]
    """
    _note("rollback", parse_name(line))


def undo(line: str) -> None:
    """Take back the last cell, or so many: memory, private files and processes.

    It must be alone in its cell. Usage: %undo [count]
    """
    _note("undo", line.strip()[:MAX_NAME])


def redo(line: str) -> None:
    """Bring back a cell that %undo took back, or so many. It must be alone in its cell.

    Usage: %redo [count]
    """
    _note("redo", line.strip()[:MAX_NAME])


def install(shell: Any) -> None:
    for magic in (checkpoint, checkpoints, rollback, undo, redo):
        shell.register_magic_function(no_var_expand(magic), "line")
