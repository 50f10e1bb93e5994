"""Does a first cell's slow work beforehand, and leaves no trace of it."""

import ast
import contextlib
import gc
import importlib
import io
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import generators, tables
from .preloads.shelf import Shelf
from .preloads.spies import Spies
from .preloads.survey import Survey
from .tracker import Tracker

# It draws no random numbers, so it leaves their state alone. It keeps its texts from Arrow, which
# would remember this pandas even if a session imported another.
_PANDAS_CELL = """\
import numpy as np
import pandas as pd
with pd.option_context("mode.string_storage", "python"):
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


@dataclass
class Preloaded:
    shelf: Shelf
    missing: list[str]  # The modules that could not be imported.
    generators: list[object]  # Those that each clone must seed for itself.


def preload(shell: Any, modules: list[str]) -> Preloaded:
    """Import the modules as a cell would, warm them, and hide them."""
    missing = []
    # With the trap, libraries find get_ipython among the built-ins, and so know a notebook.
    with _muted(sys.stdout), _muted(sys.stderr), shell.builtin_trap, Spies() as spies:
        survey, unseeded = Survey(spies), generators.Unseeded(spies)
        for module in modules:
            try:
                for name in itertools.accumulate(module.split("."), "{}.{}".format):
                    with survey.step():
                        importlib.import_module(name)
            except (Exception, SystemExit):
                missing.append(module)
        for warm in (_warm_cell, _warm_figures, _warm_plotting, _warm_tracebacks, _warm_naming):
            # It is only for speed, so a library that differs from what it expects is no error.
            with survey.step(), contextlib.suppress(Exception):
                warm(shell)
    preloaded = Preloaded(Shelf(survey), missing, unseeded.find())
    del survey, unseeded
    gc.collect()  # Every start loads every page of the template.
    return preloaded


def rehearse(shell: Any, preloaded: Preloaded | None) -> None:
    """Bring in the pages that a first cell needs."""
    with preloaded.shelf.lent() if preloaded else contextlib.nullcontext():
        _warm_cell(shell)
    gc.collect(1)  # So that none falls due in the first cell.


def _warm_cell(shell: Any) -> None:
    """Take a typical cell through compiling, formatting and tracking, in its own namespace."""
    source = _PANDAS_CELL if "pandas" in sys.modules else _PLAIN_CELL
    namespace: dict[str, Any] = {}
    tree = ast.parse(shell.transform_cell(source))
    exec(compile(tree, "<rehearsal>", "exec"), namespace)
    for value in namespace["shown"]:
        shell.display_formatter.format(value)
        tables.summary(value)
    Tracker(namespace, {}).changes(source, tree.body)


def _warm_naming(shell: Any) -> None:
    shell.compile.get_code_name("", "", 0)  # It searches for the temporary folder.


def _warm_tracebacks(shell: Any) -> None:
    """The first traceback imports a highlighter and compiles its patterns."""
    try:
        ast.literal_eval("rehearsal")
    except ValueError:
        formatter = shell.InteractiveTB
        formatter.structured_traceback(*sys.exc_info(), tb_offset=0)
        formatter.tb = None


def _warm_figures(shell: Any) -> None:
    if "matplotlib" not in sys.modules:
        return
    # Not through pyplot: choosing its backend is left to the user's first plot, as usual.
    importlib.import_module("IPython.core.pylabtools")
    figure = importlib.import_module("matplotlib.figure").Figure()
    axes = figure.subplots()
    axes.plot([0, 1, 2], [0, 1, 4], label="line")
    axes.set(title="Title", xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    # The first plot would read every installed package's entry points.
    importlib.import_module("matplotlib.backends.registry").backend_registry.list_all()


def _warm_plotting(shell: Any) -> None:
    if "pandas" in sys.modules and "matplotlib.pyplot" in sys.modules:
        importlib.import_module("pandas.plotting._matplotlib")
