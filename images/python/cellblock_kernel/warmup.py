"""Does a first cell's slow work beforehand, and leaves no trace of it."""

import ast
import contextlib
import gc
import importlib
import io
import sys
from collections.abc import Iterator
from typing import Any

from . import tables
from .tracker import Tracker

# It draws no random numbers, so it leaves their state alone.
_PANDAS_CELL = """\
import numpy as np
import pandas as pd
df = pd.DataFrame({"key": ["a", "b", "a"], "n": [1, 2, 3], "x": np.arange(3) / 2})
df["y"] = df["n"] * df["x"]
shown = [df, df.groupby("key").sum(), df[df["n"] > 1].describe(), df["x"], df["n"].sum()]
"""
_PLAIN_CELL = "shown = [1 + 1, {'a': [1.5, 'b']}]\n"


@contextlib.contextmanager
def _muted(stream: Any) -> Iterator[None]:
    """Drop writes. The stream itself stays, since modules keep the one they see at import."""
    write, muted = stream.write, True
    stream.write = lambda text: len(text) if muted else write(text)
    try:
        yield
    finally:
        muted = False
        del stream.write


def preload(shell: Any, modules: list[str]) -> list[str]:
    """Import the modules, and return those that could not be."""
    missing = []
    with _muted(sys.stdout), _muted(sys.stderr):
        for module in modules:
            try:
                importlib.import_module(module)
            except (Exception, SystemExit):
                missing.append(module)
        # Warming is only for speed, so a library that differs from what it expects is no error.
        with contextlib.suppress(Exception):
            rehearse(shell)
        with contextlib.suppress(Exception):
            _warm_figures()
        with contextlib.suppress(Exception):
            _warm_tracebacks(shell)
        with contextlib.suppress(Exception):
            shell.compile.get_code_name("", "", 0)  # It searches for the temporary folder.
        gc.collect()  # Every start loads every page of the template.
    return missing


def rehearse(shell: Any) -> None:
    """Take a typical cell through compiling, formatting and tracking, in its own namespace."""
    source = _PANDAS_CELL if "pandas" in sys.modules else _PLAIN_CELL
    namespace: dict[str, Any] = {}
    tree = ast.parse(shell.transform_cell(source))
    exec(compile(tree, "<rehearsal>", "exec"), namespace)
    for value in namespace["shown"]:
        shell.display_formatter.format(value)
        tables.summary(value)
    Tracker(namespace, {}).changes(source, tree.body)
    gc.collect(1)  # So that none falls due in the first cell.


def _warm_tracebacks(shell: Any) -> None:
    """The first traceback imports a highlighter and compiles its patterns."""
    try:
        ast.literal_eval("rehearsal")
    except ValueError:
        formatter = shell.InteractiveTB
        formatter.structured_traceback(*sys.exc_info(), tb_offset=0)
        formatter.tb = None


def _warm_figures() -> None:
    if "matplotlib" not in sys.modules:
        return
    # Not through pyplot: choosing its backend is left to the user's first plot, as usual.
    importlib.import_module("IPython.core.pylabtools")
    importlib.import_module("matplotlib_inline.config")
    figure = importlib.import_module("matplotlib.figure").Figure()
    axes = figure.subplots()
    axes.plot([0, 1, 2], [0, 1, 4], label="line")
    axes.set(title="Title", xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    if "pandas" in sys.modules and "matplotlib.pyplot" in sys.modules:
        importlib.import_module("pandas.plotting._matplotlib")
    # The first plot would read every installed package's entry points.
    importlib.import_module("matplotlib.backends.registry").backend_registry.list_all()
