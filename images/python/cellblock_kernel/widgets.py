"""Brings the widgets in notebooks into line with a kernel that has been restored."""

import contextlib
import json
import re
import sys
from typing import Any

_REFERENCE = re.compile(r'"IPY_MODEL_([^"]+)"')


def follow(kernel: Any, request: dict[str, Any], opened: list[str], closed: list[str]) -> None:
    """Reopen, update and close comms. `opened` and `closed` are what notebooks last heard."""
    comms = dict(kernel.comm_manager.comms)
    widgets = {
        comm_id: widget
        for comm_id, comm in comms.items()
        if comm.target_name == "jupyter.widget"
        and (widget := getattr(comm._msg_callback, "__self__", None)) is not None
    }
    missing = {comm_id: widgets.pop(comm_id) for comm_id in closed if comm_id in widgets}
    while missing:
        _reopen(next(iter(missing)), missing)
    for widget in widgets.values():
        with contextlib.suppress(Exception):  # One broken widget must not cost the rest.
            widget.send_state()
    # Last, when no container refers to them any more.
    for comm_id in opened:
        if comm_id not in comms:
            content = {"comm_id": comm_id, "data": {}}
            kernel.session.send(kernel.iopub_socket, "comm_close", content, request)


def _reopen(comm_id: str, missing: dict[str, Any]) -> None:
    """A notebook can make a widget only after those that it refers to."""
    widget = missing.pop(comm_id)
    with contextlib.suppress(Exception):
        library = sys.modules["ipywidgets.widgets.widget"]
        state, paths, buffers = library._remove_buffers(widget.get_state())
        for other in _REFERENCE.findall(json.dumps(state, default=str)):
            if other in missing:
                _reopen(other, missing)
        metadata = {"version": library.__protocol_version__}
        widget.comm.open({"state": state, "buffer_paths": paths}, metadata, buffers)
