"""The programs that cells start: none waits for a person, and none is forced to use colour."""

import codecs
import contextlib
import functools
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from fcntl import ioctl
from struct import pack
from typing import Any

from ipykernel import zmqshell
from IPython.core.magics.script import ScriptMagics
from IPython.utils import process

from . import cells

_FORCING = ("FORCE_COLOR", "CLICOLOR_FORCE")
_SET_BY_IPYKERNEL = (*_FORCING, "CLICOLOR", "TERM", "PAGER", "GIT_PAGER")
_PAGERS = re.compile(r"\b(?:less|more)\b")
# These need a whole terminal, and work without anybody typing.
_NEEDS_TERMINAL = re.compile(r"(?:^|[;&|(])\s*(?:top|stty|watch)\s|>\s*/dev/tty\b")
_ROWS, _COLUMNS = 24, 80
_QUIET_MILLISECONDS = 50
_INTERRUPT_SECONDS = 0.2
_READ_BYTES = 64 << 10
# More than a terminal holds. What comes after it is from a process that the command left behind.
_LAST_BYTES = 256 << 10
# For so long after a command's end, what such a process writes is still waited for.
_LAST_SECONDS = 0.2


@contextlib.contextmanager
def own_environment() -> Iterator[None]:
    """Undo what a new shell does to the user's variables, and its forcing of colour into pipes."""
    given = {name: os.environ[name] for name in _SET_BY_IPYKERNEL if name in os.environ}
    yield
    for name in _FORCING:
        os.environ.pop(name, None)
    os.environ.update(given)


def install(shell: Any) -> None:
    vars(zmqshell)["system"] = system
    shebang: Any = ScriptMagics.shebang

    @functools.wraps(shebang)
    def run_script(self: Any, line: str, cell: str) -> Any:
        # A shell gets its script as input, where the first command to read would eat the rest.
        _, command = shebang.parser.parse_known_args(line.split())
        if command in (["bash"], ["sh"]):
            line += """ -c 'eval "$(command -p cat)"'"""
        return shebang(self, line, cell)

    ScriptMagics.shebang = run_script  # type: ignore[method-assign]
    if scripts := shell.magics_manager.registry.get("ScriptMagics"):  # Later ones load it on use.
        shell.magics_manager.magics["cell"]["script"] = scripts.shebang


def _environment() -> dict[str, str] | None:
    cell = cells.current()
    if cell is None or not cell.describe or any(name in os.environ for name in _FORCING):
        return None
    # A program reads this cell's output, and has no use for colour.
    plain = {"NO_COLOR": "1"} | dict(os.environ)
    if plain.get("TERM") == "xterm-color":  # ipykernel's choice.
        plain["TERM"] = "dumb"
    return plain


@contextlib.contextmanager
def _screen() -> Iterator[tuple[int, Any]]:
    """A terminal without a keyboard: its master, and a file that can only be written."""
    master, both_ways = os.openpty()
    try:
        try:
            ioctl(master, termios.TIOCSWINSZ, pack("4H", _ROWS, _COLUMNS, 0, 0))
            # Pagers and editors look for keys in their output, or open it anew by name.
            writer = os.open(os.ttyname(both_ways), os.O_WRONLY | os.O_NOCTTY)
            os.fchmod(both_ways, 0o200)
        finally:
            os.close(both_ways)
        with open(writer, "wb", buffering=0) as screen:
            yield master, screen
    finally:
        os.close(master)


def system(command: str) -> int:
    """Run a `!` command. As in IPython it writes to a terminal, but its input is empty."""
    if _NEEDS_TERMINAL.search(f"{command} "):
        return int(vars(process)["system"](command))
    # A pager would wait for a key, or ask for ever. Into a pipe it just copies.
    for pager in set(_PAGERS.findall(command)):
        if shutil.which(pager):
            command = f'{pager}() {{ command {pager} "$@" | cat; }}; {command}'
    with _screen() as (master, screen):
        child = subprocess.Popen(
            [os.environ.get("SHELL") or "sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=screen,
            stderr=screen,
            env=_environment(),
            start_new_session=True,
        )
        screen.close()
        try:
            _relay(master, child)
            child.wait()
        except KeyboardInterrupt:  # As in IPython, it ends the command and not the cell.
            _stop(child)
            _show("^C")
            _relay(master, child)
        finally:
            if child.poll() is None:
                _stop(child)
    code = child.returncode
    return 128 - code if code > 128 else code  # A shell's way to name a signal.


def _show(text: str) -> None:
    print(text, end="", flush=hasattr(sys.stdout, "flush"))


def _relay(master: int, child: "subprocess.Popen[bytes]") -> None:
    decoder, waiting = codecs.getincrementaldecoder("utf-8")("replace"), select.poll()
    waiting.register(master, select.POLLIN)
    left, running_at = _LAST_BYTES, time.monotonic()
    while left > 0:
        if not (has_ended := child.poll() is not None):
            running_at = time.monotonic()
        is_late = has_ended and time.monotonic() - running_at > _LAST_SECONDS
        if waiting.poll(0 if is_late else _QUIET_MILLISECONDS):
            try:
                data = os.read(master, _READ_BYTES)
            except OSError:  # All who could write have closed it.
                break
            print(decoder.decode(data), end="")
            if has_ended:
                left -= len(data) or left
        elif has_ended:
            break
        else:
            _show("")
    _show(decoder.decode(b"", final=True))


def _stop(child: "subprocess.Popen[bytes]") -> None:
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(_INTERRUPT_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
