"""Values whose memory goes away, for tracking to survive. A failure here is usually a signal.

It runs as a script on the host, and as a cell in a sandbox, so it needs only numpy and pandas.
"""

import contextlib
import ctypes
import importlib.util
import mmap
import random
import sys
import tempfile
import threading
import warnings
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pandas as pd
from cellblock_kernel import tables
from cellblock_kernel.tracker import Budgets, Tracker
from numpy.lib.stride_tricks import as_strided

pa, pl = (importlib.util.find_spec(n) and importlib.import_module(n) for n in ("pyarrow", "polars"))

ROWS = 4096
HUGE = 5 << 20  # Elements. malloc maps so large a block apart, and unmaps it when it is freed.
AMPLE = Budgets(describe=600, catch_up=600, sweep=600, sweep_after_change=600, table=600)

# A source yields 64-bit integers, and takes their memory away when it is resumed.


def shared_memory():
    segment = SharedMemory(create=True, size=8 * ROWS)
    segment.unlink()
    yield np.ndarray(ROWS, "i8", segment.buf)
    segment.close()


def closed_map():
    with mmap.mmap(-1, 8 * ROWS) as memory:
        yield np.ndarray(ROWS, "i8", memory)


def truncated_file():
    with tempfile.TemporaryFile() as file:
        yield np.memmap(file, "i8", "w+", shape=ROWS)
        file.truncate(0)


def freed_by_c():
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.POINTER(ctypes.c_int64)
    pointer = libc.mmap(None, 8 * ROWS, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, None)
    yield np.ctypeslib.as_array(pointer, [ROWS])
    libc.munmap(pointer, 8 * ROWS)


def resized_owner():
    owner = np.zeros(HUGE, "i8")
    yield owner[-ROWS:]
    owner.resize(0, refcheck=False)


def strided_past_its_owner():
    owner = np.zeros(HUGE, "i8")
    yield as_strided(owner[-2 * ROWS :], [ROWS], [16])
    owner.resize(1, refcheck=False)


SOURCES = [
    shared_memory,
    closed_map,
    truncated_file,
    freed_by_c,
    resized_owner,
    strided_past_its_owner,
]


def holders(a):
    """Values that share the memory of `a`."""
    yield a
    yield a[::-3]
    yield a.reshape(64, -1).T
    yield a.view("M8[s]")
    yield a.view([("n", "i8")])
    yield {"inside": [a]}
    yield pd.Series([None, a, {"in": [np.asarray(a)]}])
    yield pd.DataFrame(a.reshape(-1, 2), copy=False)
    yield pd.Series(a.view("m8[ns]"), copy=False)
    yield pd.Series(pd.arrays.IntegerArray(a, np.zeros(ROWS, bool)), copy=False)
    yield pd.Series(pd.arrays.IntervalArray.from_arrays(a, a), copy=False)
    yield pd.Series(pd.arrays.SparseArray(a, pd.arrays.SparseArray(a + 1).sp_index), copy=False)
    labels = pd.Index(a, copy=False)
    yield labels
    yield pd.Series(0, labels)
    yield pd.DataFrame([range(3)] * 2, columns=labels[:3])
    yield pd.Series(pd.Categorical.from_codes([0, 2], labels[:3]))
    yield pd.Series(0, pd.MultiIndex([labels[:3]], [[0, 2]]))
    if pa:
        column = pa.array(a)
        yield pa.table({"n": column})
        yield pa.record_batch({"n": column})
        yield pa.LargeListArray.from_arrays(column, column)
        texts = [None, column.buffers()[1], pa.py_buffer(b"x" * ROWS)]
        texts = pa.Array.from_buffers(pa.large_string(), ROWS - 1, texts)
        yield texts
        yield pd.Series(pd.arrays.ArrowExtensionArray(texts))
    if pl:
        yield pl.DataFrame({"n": pl.Series(np.asarray(a))})


def borrowed(source):
    for a in source():
        a[:] = np.arange(ROWS)
        yield list(holders(a))


def resized_objects():
    owner = np.array([[str(i)] for i in range(ROWS)] + [None], object)
    records = np.array([(i, [i]) for i in range(ROWS)], [("n", "i8"), ("o", "O")])
    view = owner[100:]
    yield [view, as_strided(view), pd.Series(view, dtype=object, copy=False), records[9:]["o"]]
    owner.resize(1, refcheck=False)
    records.resize(1, refcheck=False)


def truncated_arrow_file():
    words = [None, "a text too long to lie in its own view"] * ROWS
    table = pa.table({"s": pa.array(words, pa.string_view()), "l": [[w] for w in words]})
    table = table.append_column("d", pa.array(words).dictionary_encode())
    table = table.append_column("t", table["s"].cast("string").fill_null("").cast("string_view"))
    with tempfile.NamedTemporaryFile() as file:
        with pa.ipc.new_file(file.name, table.schema) as writer:
            writer.write_table(table)
        mapped = pa.ipc.open_file(pa.memory_map(file.name)).read_all()
        frame = mapped.select(["l", "d"]).to_pandas(types_mapper=pd.ArrowDtype)
        values = [mapped, mapped["l"].chunk(0)[3:], frame]
        yield values + ([pl.from_arrow(mapped["t"], rechunk=False)] if pl else [])
        file.truncate(0)


def truncated_polars_file():
    """polars has to read these itself, so they are safe only if the file is cut beforehand."""
    frame = pl.DataFrame({"n": [1, None] * ROWS, "l": [[1], None] * ROWS})
    with tempfile.NamedTemporaryFile() as file:
        frame.with_columns(s=pl.struct("n")).write_ipc(file.name)
        mapped = pl.read_ipc(file.name, memory_map=True)
        yield [mapped, mapped[3:], mapped["n"][3:] + 1]
        file.truncate(0)


def lifetimes():
    """By name, generators that yield values and then take their memory away."""
    found = {source.__name__: lambda source=source: borrowed(source) for source in SOURCES}
    others = [resized_objects] + ([truncated_arrow_file] if pa else [])
    return found | {other.__name__: other for other in others}


def page(value, form):
    rows = tables.Page(value, 1, 3)
    with warnings.catch_warnings(action="ignore"):  # As the kernel does.
        return rows.json() if form == "json" else rows.export(form)


def forms():
    return ["json", "csv"] + (["arrow"] if pa else [])


def one_after_another():
    """Every value shows its elements while it has them, and is still listed afterwards."""
    for name, lifetime in (lifetimes() | ({"polars": truncated_polars_file} if pl else {})).items():
        namespace = {}
        tracker = Tracker(namespace, {}, AMPLE)
        for values in lifetime():
            namespace |= {f"v{i}": value for i, value in enumerate(values)}
            live = tracker.table()["set"]
            for variable in live:
                assert not variable["preview"].startswith(("<", "[…]")), (name, variable)
            for value in values:
                if isinstance(value, pd.Series | pd.DataFrame):
                    assert page(value, "json")["rows"]
                    has_index = not isinstance(value.index, pd.RangeIndex)
                    assert page(value, "csv").decode() == value.iloc[1:4].to_csv(index=has_index)
        tracker.changes(" ".join(namespace))
        dead = tracker.table()["set"]
        assert [v.get("shape") for v in dead] == [v.get("shape") for v in live], name
        assert dead[0]["preview"] != live[0]["preview"], name
        for value in values:
            for form in forms():
                with contextlib.suppress(ValueError, tables.NotATable, tables.Unsupported):
                    page(value, form)
        del values, value  # A truncated file's mapping counts against polars' columns.


def change_in_place(rng, publish):
    numbers, objects = np.zeros(HUGE), np.full(100, None)
    frame, data, items = pd.DataFrame({"a": range(50), "b": "x"}), bytearray(9), {}
    publish([numbers, objects, frame, pd.Series([data]), items])
    for step in range(30):
        numbers.resize(rng.choice([0, 10, 10_000]), refcheck=False)
        objects.resize(rng.randint(1, 5000), refcheck=False)
        objects[:] = str(step)
        data[:] = bytes(rng.randint(0, 5000))
        items[step] = items.pop(step - 3, [step])
        frame.insert(rng.randint(0, 2), step, rng.choice([1, 1.5, "y"]))
        frame.loc[rng.randint(0, 49), "a"] = step
        if rng.random() < 0.3:
            del frame[step]
            frame.sort_values("a", inplace=True)
        assert step not in frame or frame[step].nunique() == 1


@contextlib.contextmanager
def churning(namespace, seed):
    """Threads keep binding `v0`, `v1`... and pulling them apart. Nothing of theirs may fail."""
    stop, failures, laps = threading.Event(), [], [0, 0, 0]

    def work(number):
        rng = random.Random(f"{seed} {number}")

        def publish(values):
            for value in rng.sample(values, min(len(values), 5)):
                namespace[f"v{rng.randrange(8)}"] = value

        try:
            while not stop.is_set():
                if number == 0:
                    change_in_place(rng, publish)
                else:
                    for values in rng.choice(list(lifetimes().values()))():
                        publish(values)
                        stop.wait(rng.random() / 200)
                laps[number] += 1
        except BaseException as error:
            failures.append(error)
            laps[number] = sys.maxsize

    threads = [threading.Thread(target=work, args=[number]) for number in range(len(laps))]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    for thread in threads:
        thread.start()
    try:
        yield laps
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        sys.setswitchinterval(interval)
    if failures:
        raise failures[0]


def at_once(seed, lifetimes):
    """Track and page until threads have ended so many lifetimes. Returns the pages that came."""
    namespace, rng, pages = {}, random.Random(seed), 0
    tracker = Tracker(namespace, {}, AMPLE)
    with churning(namespace, seed) as laps:
        while sum(laps) < lifetimes or not min(laps) or not pages:
            tracker.changes("v0 v1 v2 v3")
            with contextlib.suppress(Exception):
                pages += bool(page(namespace[f"v{rng.randrange(8)}"], rng.choice(forms())))
    return pages
