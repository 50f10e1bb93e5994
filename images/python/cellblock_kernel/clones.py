"""Makes a kernel that was restored from a snapshot its own."""

import contextlib
import importlib
import locale
import os
import secrets
import sys
import tempfile
import time
import uuid
from typing import Any

from . import generators, inert
from .warmup import Preloaded


def renew(session: Any, session_id: str | None) -> None:
    session.session = session_id or str(uuid.uuid4())
    # Ids are session_pid_counter, and a rollback may keep the session.
    session.message_count = secrets.randbits(96)

    # These make unique names, and are not random state that a user could have seeded.
    vars(tempfile)["_name_sequence"] = None
    # libuuid's state is out of reach, so uuid1 gets Python's generator and a random node.
    vars(uuid).update(_generate_time_safe=None, _node=secrets.randbits(48) | 1 << 40)
    # OpenSSL notices a fork but not a restore, and would give clones the same TLS keys.
    if add_entropy := inert.loaded("_ssl", "RAND_add"):
        add_entropy(os.urandom(48), 48.0)


def reseed(preloaded: Preloaded | None, is_template: bool) -> None:
    """A template's generators are known, which spares each start a search of all objects."""
    seeders = [("polars", "set_random_seed", 63), ("torch", "manual_seed", 63)]
    if preloaded and is_template:
        generators.reseed(preloaded.generators)
        # The list leaves these out if a preload gave them a seed.
        seeders += [("random", "seed", 0), ("numpy.random", "seed", 0)]
    else:
        generators.reseed(generators.find())
    for module, function, bits in seeders:
        waiting = preloaded and preloaded.shelf.member(module, function)
        if seed := inert.loaded(module, function) or waiting:
            with contextlib.suppress(BaseException):  # A cell may have put its own in its place.
                # Without an argument numpy takes 128 bits from the system; with one, only 32.
                seed(secrets.randbits(bits) if bits else None)
    process = sys.modules.get("multiprocessing.process")
    # Children that are running know the old key.
    if process and not process.active_children():
        process.current_process().authkey = os.urandom(32)


def activate(shell: Any, env: dict[str, str], folder: str | None) -> None:
    """Apply a session's settings, as far as a running process can. Bad ones change nothing."""
    for name, value in env.items():
        if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set as an environment variable")
        os.fsencode(name + value)
    if folder:
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        os.environ["PWD"] = shell.starting_dir = os.getcwd()
        history = shell.history_manager.dir_hist
        history[:] = [type(entry)(os.getcwd()) for entry in history[:1]]
    os.environ.update(env)
    time.tzset()

    # What follows was read from the environment once, when the template started.
    if env.keys() & {"TMPDIR", "TEMP", "TMP"}:
        tempfile.tempdir = None
    if env.keys() & {"LANG", "LC_ALL", "LC_CTYPE"}:
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "")
    if env.get("PYTHONPATH"):
        paths = map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep))
        sys.path[:0] = [path for path in paths if path not in sys.path]
    if env.get("MPLBACKEND") and "matplotlib" in sys.modules:
        with contextlib.suppress(ValueError):
            sys.modules["matplotlib"].rcParams["backend"] = env["MPLBACKEND"]
    if env.get("JPY_SESSION_NAME"):
        shell.user_ns["__session__"] = env["JPY_SESSION_NAME"]
    if folder or "PYTHONPATH" in env:
        importlib.invalidate_caches()
