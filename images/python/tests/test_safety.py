"""Tracking neither kills a kernel nor leaves a trace in it."""

import contextlib
import gc
import mmap
import os
import random
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cellblock_kernel import memory, ndarrays, tables
from cellblock_kernel.tracker import Tracker
from hazards import AMPLE, forms, page

HERE = Path(__file__).parent


def survive(calls):
    command = [sys.executable, "-X", "faulthandler", "-c", f"from hazards import *; {calls}"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent)])}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_memory_that_goes_before_or_while_it_is_tracked():
    survive("one_after_another(); at_once(seed=1, lifetimes=40)")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(2, 8))
def test_memory_that_keeps_going_while_it_is_tracked(seed):
    survive(f"at_once({seed}, lifetimes=1500)")


def test_live_shared_memory_is_tracked():
    with mmap.mmap(-1, 64) as shared:
        namespace = {"grid": pd.DataFrame(np.ndarray((4, 2), "i8", shared), copy=False)}
        tracker = Tracker(namespace, {}, AMPLE)
        tracker.table()
        shared[0] = 7
        assert tracker.changes("grid")["set"][0]["preview"] == "{0: [7, 0, 0, 0], 1: [0, 0, 0, 0]}"
    assert tracker.changes("grid")["set"][0]["preview"] == "{0: […], 1: […]}"
    with pytest.raises(memory.Unreadable, match="freed, unmapped or cut short"):
        tables.Page(namespace["grid"], 0, 1).json()


@pytest.mark.parametrize("dtype", ["i1", ">f8", "M8[s]", "U3", "O", "T", "i2,f8", "i2,O"])
def test_a_copy_equals_its_view_whoever_owns_the_memory(dtype):
    rng = random.Random(dtype)
    for _ in range(60):
        shape = [rng.choice([1, 2, 7, 40]) for _ in range(rng.randint(1, 3))]
        shape[0] = min(shape[0], 7)
        view = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=rng.choice("CF"))
        if not view.dtype.hasobject and rng.random() < 0.5:
            view = np.frombuffer(view.tobytes(), dtype).reshape(shape)
        view = view.transpose(rng.sample(range(len(shape)), len(shape)))
        view = view[tuple(slice(rng.randint(0, 1), None, rng.choice([1, 1, 3, -1])) for _ in shape)]
        assert ndarrays.copy(view).tolist() == view.tolist()


def test_a_read_is_whole_or_fails_and_leaves_no_descriptor():
    data = random.Random(1).randbytes(300_000)
    address, before = np.frombuffer(data, "B").ctypes.data, os.listdir("/proc/self/fd")
    with memory.Reader() as reader:
        assert reader.read(address, len(data)) == data
        assert reader.gather(range(address, address + len(data), 100), 100) == data
    for addresses in ([0], [address, 8], [-1], [2**64]):
        with pytest.raises(memory.Unreadable), memory.Reader() as reader:
            reader.gather(addresses, 8)
    assert os.listdir("/proc/self/fd") == before


def look_at(namespace):
    tracker = Tracker(namespace, {}, AMPLE)
    listed = tracker.table()["set"]
    assert [v for v in listed if v["preview"].startswith("<") or "[…]" in v["preview"]] == []
    assert tracker.changes(" ".join(namespace)) == {}
    for value in namespace.values():
        for form in forms():
            page(value, form)
    return tracker


def test_nothing_is_held_even_until_the_next_collection(monkeypatch):
    data, shared = bytearray(16), mmap.mmap(-1, 16)
    namespace = {"a": np.zeros(9), "b": np.frombuffer(data), "m": np.frombuffer(shared)}
    namespace |= {"p": pl.Series(namespace["b"]), "t": pa.array(namespace["m"])}
    namespace["df"] = pd.DataFrame({"a": [1, 2]})
    frame = weakref.ref(namespace["df"])
    gc.disable()
    try:
        tracker = look_at(namespace)
        monkeypatch.setattr(tables, "MAX_EXPORT_BYTES", 1)
        with contextlib.suppress(ValueError):
            page(namespace["a"], "csv")
        namespace["a"].resize(1000)
        namespace.clear()
        data.clear()
        shared.close()
        assert frame() is None
    finally:
        gc.enable()
    assert len(tracker.changes("")["removed"]) == 6


def test_pandas_keeps_no_cache_or_view_and_gives_no_warning():
    index = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024", periods=2)])
    kinds = ["i8", "Int64", "category", "str", "M8[ns]", "Sparse[int]", "int64[pyarrow]", object]
    frame = pd.DataFrame({str(k): pd.Series([0, 1, 0, 3]).astype(k) for k in kinds}).set_axis(index)
    frame, plain = frame.copy(), pd.DataFrame(np.ones((3, 2)))

    def state():
        views = [len(block.refs.referenced_blocks) for block in frame._mgr.blocks]
        return views, plain._mgr._blknos, "_data" in plain.index._cache, frame.index._cache.keys()

    before = repr(state())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Tracker({"frame": frame, "plain": plain}, {}, AMPLE).table()
    assert (repr(state()), caught) == (before, [])
    assert page(frame, "csv").decode() == frame[1:4].to_csv()


def test_an_extension_types_code_does_not_run():
    calls = []

    class Tagged(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return b""

        def __arrow_ext_class__(self):
            calls.append("class")
            return pa.ExtensionArray

    kind = Tagged(pa.int64(), "tagged")
    namespace = {"t": pa.table({"n": [1], "x": kind.wrap_array(pa.array([2]))})}
    calls.clear()
    assert Tracker(namespace, {}).table()["set"][0]["preview"] == "{'n': [1], 'x': […]}"
    assert calls == []
