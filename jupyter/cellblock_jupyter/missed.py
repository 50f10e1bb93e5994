"""Puts into a notebook, as it is opened, the outputs that came after it was saved."""

import re
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Any

import nbformat

from .gateway import Model, call

# In the notebook's metadata: a session, and the execution that was running in it when the
# notebook was opened. The page gets no output of that one, nor of those queued behind it.
MARK = "cellblock_missed"
MAX_EXECUTIONS = 2000
PAGE = 20
# A cell that starts this soon after another's end was waiting for it.
QUEUE_GAP = timedelta(seconds=5)
STILL_RUNNING = (
    "[Cellblock] This cell was still running when the notebook was opened. Run %attach in a"
    " new cell to follow it, or to answer its input().\n"
)
FIELDS = {
    "stream": {"name": "stdout", "text": ""},
    "display_data": {"data": {}, "metadata": {}},
    "execute_result": {"data": {}, "metadata": {}, "execution_count": None},
    "error": {"ename": "", "evalue": "", "traceback": []},
}


def parse_time(text: str) -> datetime:
    """Python 3.10 reads neither a Z nor any fraction but of three or six digits."""
    even = re.sub(r"\.(\d+)", lambda found: f".{found[1]:0<6.6}", text)
    return datetime.fromisoformat(even.replace("Z", "+00:00"))


async def restore_missed_outputs(notebook: Any, path: str, saved: datetime) -> None:
    ties = [tie for tie in await call("GET", "/api/sessions") if tie["path"] == path]
    mark = notebook.metadata.pop(MARK, None)
    if not ties:
        return
    session = ties[0]["kernel"]["id"]
    first_missed = mark.get(session) if isinstance(mark, dict) else None
    history = f"/v1/sessions/{session}/history"
    cells = [cell for cell in notebook.cells if cell.get("cell_type") == "code"]
    recent = await _recent(history, saved, first_missed if isinstance(first_missed, int) else None)
    for execution in reversed(missed(recent, saved, first_missed)):
        if not execution.get("cell") or execution.get("undone") or execution.get("erased"):
            continue
        if execution.get("blob"):  # its code is cut short
            execution = await call("GET", f"{history}/{execution['number']}")
        cell = next((cell for cell in cells if _ran(execution, cell)), None)
        if cell is None:
            continue
        cells = [other for other in cells if other is not cell]
        outputs = execution["outputs"] or []
        if execution.get("more_outputs") or any("blob" in output for output in outputs):
            outputs = (await call("GET", f"{history}/{execution['number']}"))["outputs"]
        if execution["status"] == "running":
            outputs.append({"output_type": "stream", "name": "stderr", "text": STILL_RUNNING})
            notebook.metadata[MARK] = {session: execution["number"]}
        cell.outputs = in_cell(outputs)
        cell.execution_count = execution["execution_count"]
        # The notebook's signature covers only what was saved, and anyone may have run this.
        cell.setdefault("metadata", {})["trusted"] = False


def _is_unsaved(execution: Model, saved: datetime) -> bool:
    return bool(execution["status"] == "running" or parse_time(execution["finished"]) > saved)


def missed(executions: list[Model], saved: datetime, first_missed: object) -> list[Model]:
    """Those, oldest first, that ended after the save, or that the marked one had behind it."""
    found, queue_moved = [], None
    for execution in executions:
        was_queued = execution["number"] == first_missed or (
            queue_moved is not None and parse_time(execution["started"]) - queue_moved < QUEUE_GAP
        )
        if was_queued and execution["status"] != "running":
            queue_moved = parse_time(execution["finished"])
        if was_queued or _is_unsaved(execution, saved):
            found.append(execution)
    return found


async def _recent(history: str, saved: datetime, first_missed: int | None) -> list[Model]:
    """The end of a history, oldest first. A long cell may end after some that follow it."""
    recent, older = [], 0
    async for execution in _newest_first(history):
        recent.append(execution)
        is_marked = first_missed is not None and execution["number"] >= first_missed
        older = 0 if is_marked or _is_unsaved(execution, saved) else older + 1
        if older == PAGE:
            break
    return recent[::-1]


async def _newest_first(history: str) -> AsyncIterator[Model]:
    before, count = 0, 0
    while count < MAX_EXECUTIONS:
        page = await call("GET", history, query=f"order=desc&limit={PAGE}&before={before}")
        for execution in page["executions"]:
            before, count = execution["number"], count + 1
            yield execution
        if not page["more"] or not page["executions"]:
            return


def _ran(execution: Model, cell: Any) -> bool:
    """Notebooks before format 4.5 store no cell ids."""
    is_same_cell = cell.get("id", execution["cell"]) == execution["cell"]
    return bool(is_same_cell and cell.get("source") == execution["code"])


def in_cell(outputs: list[Model]) -> list[Any]:
    """A widget gives way to what it captured, which no page was there to tell the kernel."""
    shown = [part for o in outputs if not o.get("aside") for part in o.get("parts") or [o]]
    return [_in_nbformat(o) for o in shown if o["output_type"] in FIELDS]


def _in_nbformat(output: Model) -> Any:
    kind = output["output_type"]
    defaults: Any = FIELDS[kind]
    fields = {name: output.get(name, default) for name, default in defaults.items()}
    return nbformat.from_dict({"output_type": kind} | fields)
