"""Answers `cellblock_request`, the host's own message on the shell channel."""

import contextlib
import os
import warnings
from typing import Any

from . import clones, interrupts, masking, stillness, tables, warmup, widgets


def handle(kernel: Any, stream: Any, ident: Any, request: dict[str, Any]) -> None:
    buffers: list[bytes] = []
    try:
        reply = {"status": "ok", **_perform(kernel, request, buffers)}
    except BaseException as error:  # The host waits for a reply, also after an interrupt.
        evalue = masking.label(str(error), 1000)
        reply = {"status": "error", "ename": type(error).__name__, "evalue": evalue}
    interrupts.set_mode(interrupts.Mode.IGNORE)
    kernel.session.send(stream, "cellblock_reply", reply, request, ident=ident, buffers=buffers)


def _perform(kernel: Any, request: dict[str, Any], buffers: list[bytes]) -> dict[str, Any]:
    def argument(name: str, default: Any) -> Any:
        value = request["content"].get(name)
        if value is None:  # Go sends a nil slice or map as null.
            return default
        if type(value) is not type(default):
            raise ValueError(f"{name} must be of type {type(default).__name__}")
        return value

    operation = argument("op", "")
    if operation in ("renew", "activate", "variables", "widgets"):
        # These are brief, and must not be left half done.
        interrupts.set_mode(interrupts.Mode.IGNORE)
    match operation:
        case "preload":
            kernel.preloaded = warmup.preload(kernel.shell, argument("modules", []))
            if kernel.allocator is not None:
                kernel.allocator.release()
            return {"missing": kernel.preloaded.missing}
        case "tidy":  # Before a snapshot.
            if kernel.allocator is not None:
                kernel.allocator.release()
            is_still = stillness.is_still(kernel)
            # gVisor can't save a working directory that the host has replaced.
            # An undo step leaves it alone if a thread could be changing it.
            if is_still or not argument("brief", False):
                with contextlib.suppress(OSError):
                    os.chdir(os.getcwd())
            return {"still": is_still}
        case "rehearse":
            warmup.rehearse(kernel.shell, kernel.preloaded)
        case "renew":
            clones.renew(kernel.session, argument("session", ""))
            if argument("reseed", False):
                clones.reseed(kernel.preloaded, argument("template", False))
        case "activate":
            clones.activate(kernel.shell, argument("env", {}), argument("dir", ""))
        case "widgets":
            widgets.follow(kernel, request, argument("open", []), argument("closed", []))
        case "variables":
            if kernel.tracker is None:
                raise tables.Unsupported("variables are not tracked on this version of IPython")
            return {"variables": kernel.tracker.table()}
        case "table":
            name = argument("name", "")
            if name not in kernel.shell.user_ns:
                raise tables.NotFound(f"there is no variable {name!r}")
            offset, limit = argument("offset", 0), argument("limit", 100)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                page = tables.Page(kernel.shell.user_ns[name], offset, limit)
                form = argument("format", "") or "json"
                if form == "json":
                    return {"table": page.json()}
                buffers.append(page.export(form))
            return {"shape": page.shape, "offset": page.offset, "count": page.count}
        case _:
            raise tables.Unsupported(f"unknown op {operation!r}")
    return {}
