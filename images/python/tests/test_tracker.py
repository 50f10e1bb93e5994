"""The tracker on a plain dict, without a kernel."""

import ast
import collections
import gc
import json
import random
import sys
import threading
import weakref

import pytest
from cellblock_kernel import bindings, masking, tracker
from cellblock_kernel.tracker import Budgets, Tracker

# No result below may depend on how loaded the machine is.
AMPLE = Budgets(describe=600, catch_up=600, sweep=600, sweep_after_change=600, table=600)
NO_SWEEP = Budgets(describe=600, catch_up=600, sweep=0, sweep_after_change=0, table=600)


class Session:
    def __init__(self, budgets=AMPLE):
        self.namespace = {"__name__": "__main__"}
        self.tracker = Tracker(self.namespace, {}, budgets)
        self.table = {}
        self.count = 0

    def run(self, code):
        self.count += 1
        self.namespace[f"_i{self.count}"] = code
        exec(code, self.namespace)
        self.report = self.tracker.changes(code, ast.parse(code).body)
        json.dumps(self.report, allow_nan=False, ensure_ascii=False).encode()
        for name in self.report.get("removed", []):
            del self.table[name]
        self.table |= {v["name"]: v for v in self.report.get("set", [])}
        return {v["name"] for v in self.report.get("set", [])}


@pytest.fixture(autouse=True)
def forget_passwords(monkeypatch):
    monkeypatch.setattr(masking, "_patterns", {})


SETUP = """
import collections, datetime, decimal, enum, os, pathlib, numpy as np, pandas as pd, polars as pl
import pyarrow as pa
n = 1; lst = [1, -1]; alias = lst; d = {'k': [0]}; s = {1}; a = np.zeros(10); big = np.zeros(10**6)
df = pd.DataFrame({'a': [1, 2], 'b': ['x', 'y'], 'c': pd.array([1, None], dtype='Int64')})
pf = pl.DataFrame({'a': [1, 2]}); path = pathlib.Path('a') / 'b'
class Point:
    def move(self): d['moved'] = 1
p = Point()
def grow(): s.add(2)
def outer(): grow()
def rebind():
    global n
    n = 7
"""


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("lst.append(3)", "lst alias"),
        ("alias.__setitem__(1, -2)", "lst alias"),
        ("lst.reverse()", "lst alias"),
        ("d['k'].append(1)", "d"),
        ("d['k'] = d['k']", "d"),
        ("outer()", "s"),
        ("p.move()", "d"),
        ("setattr(p, 'x', 1)", "p"),
        ("rebind()", "n"),
        ("a.fill(2)", "a"),
        ("a.resize(20)", "a"),
        ("big[500_000] = 5", "big"),
        ("big.fill(1)", "big"),
        ("df['z'] = 0", "df"),
        ("df.drop(columns='a', inplace=True)", "df"),
        ("df.sort_values('a', ascending=False, inplace=True)", "df"),
        ("if n: df.loc[0, 'b'] = 'q'", "df"),
        ("if n: df.loc[1, 'c'] = 0", "df"),
        ("pf.extend(pf.clone())", "pf"),
        ("n = 1", "n"),
        ("n += 0", "n"),
        ("for n in [0, 1]: pass", "n"),
        ("import os", "os"),
        ("globals()['made'] = 1", "made"),
        ("if not n: n = 1; lst[0] = 1", ""),
        ("n: int", ""),
        ("[n for n in lst]; lambda: (n := 2)", ""),
        ("os.environ['CELLBLOCK_TEST'] = '1'; del os.environ['CELLBLOCK_TEST']", ""),
        ("repr([n, lst, d, s, a, big, df, pf, p, outer]), str(path), hash(path)", ""),
        ("df.describe(), df.values, df['b'].str.upper(), df.loc[0], df.T, pf.sum()", ""),
    ],
)
def test_what_counts_as_set(code, changed):
    session = Session(NO_SWEEP)
    session.run(SETUP)
    assert session.run(code) == set(changed.split())
    assert session.run("1 + 1") == set()


def test_a_change_through_a_view_or_a_container_is_found():
    session = Session()
    session.run("import numpy as np; a = np.zeros(4); v = a[:2]; inner = []; box = [inner]")
    assert session.run("v[0] = 1") == {"a", "v"}
    assert session.run("box[0].append(1)") == {"box", "inner"}


NONES = "None, " * 5 + "…]}"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("10**100_000", "<int of 332193 bits>"),
        ("'a\\ud800'", "'a\\ud800'"),
        ("b'\\xff\\x00'", "b'\\xff\\x00'"),
        ("(1,), set(), {'a': None}, frozenset({1})", "((1,), set(), {'a': None}, frozenset({1}))"),
        ("(lambda x: x.append(x) or x)([])", "[[[[[…]]]]]"),
        ("range(10**30)", f"range(0, {10**30})"),
        ("collections.namedtuple('P', 'x y')(1, 2)", "P(x=1, y=2)"),
        ("collections.Counter('aa')", "Counter({'a': 2})"),
        ("lambda a, *b, c, **e: 0", "<lambda>(a, *b, c, **e)"),
        ("datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)", "2024-01-02 00:00:00+00:00"),
        ("decimal.Decimal('1.10')", "1.10"),
        ("enum.Enum('Colour', 'RED').RED", "Colour.RED"),
        ("path", "a/b"),
        ("ValueError('no')", "ValueError('no')"),
        ("np.eye(2, dtype='f4')", "[[1.0, 0.0], [0.0, 1.0]]"),
        ("np.array(3)", "3"),
        ("np.ma.array([1], mask=True)", "[…]"),
        ("df", "{'a': [1, 2], 'b': ['x', 'y'], 'c': [1, <NA>]}"),
        ("pd.Series(pd.to_datetime(['2024-01-02', None]))", "[2024-01-02 00:00:00, NaT]"),
        ("df.columns, df.index", "(Index(['a', 'b', 'c']), RangeIndex([0, 1]))"),
        ("pf", "{'a': [1, 2]}"),
        ("pl.Series([[1], None])", "[[1], None]"),
        ("pl.Series(['a', None]).to_numpy()", "['a', None]"),
        ("pd.Series(['a', 1]).to_frame('o').to_records()", "[(0, 'a'), (1, 1)]"),
        ("df.dtypes[['a', 'c']], pf.dtypes", "([int64, Int64], [Int64])"),
        ("pa.table({'a': range(9), 'b': [None] * 9})", "{'a': [0, 1, 2, 3, 4, …], 'b': [" + NONES),
        ("pa.record_batch({'s': ['x', None]})", "{'s': ['x', None]}"),
        ("pa.chunked_array([[[1.5]], [], [[]]])", "[[1.5], []]"),
        ("pa.array([1], pa.timestamp('ns')), pa.int8()", "([1970-01-01T00:00:00.000000001], int8)"),
    ],
)
def test_preview(expression, expected):
    session = Session()
    session.run(f"{SETUP}\nv = {expression}")
    assert session.table["v"]["preview"] == expected


def test_facts_of_large_values():
    session = Session()
    session.run(
        "import numpy as np, pandas as pd\n"
        "a = np.zeros((2**14, 2**13)); wide = pd.DataFrame(np.zeros((3, 5000))); t = 'x' * 10**7"
    )
    a, wide, text = (session.table[name] for name in ("a", "wide", "t"))
    assert (a["size"], a["shape"], a["dtype"]) == (2**30, [2**14, 2**13], "float64")
    assert (wide["shape"], len(wide["columns"])) == ([3, 5000], 50)
    assert wide["columns"][1] == {"name": "1", "dtype": "float64"}
    assert text["size"] > 10**7
    assert all(len(v["preview"]) <= 121 for v in (a, wide, text))


def test_facts_of_arrow_values():
    session = Session()
    session.run("import pyarrow as pa; t = pa.table({'a': [1, 2], 'b': ['x', 'y']}); c = t['a']")
    table, column = session.table["t"], session.table["c"]
    assert (table["type"], table["shape"]) == ("pyarrow.Table", [2, 2])
    assert table["columns"] == [{"name": "a", "dtype": "int64"}, {"name": "b", "dtype": "string"}]
    assert (column["shape"], column["dtype"], column["size"]) == ([2], "int64", 16)


def test_no_code_of_the_users_runs():
    session = Session()
    calls = session.namespace["_1"] = []
    session.run(
        """
import datetime, numpy as np, pandas as pd, polars as pl, types
def trap(*args, **kwargs):
    _1.append(args[1:])
    raise RuntimeError
hooks = '''repr str len iter reversed getitem getattr getattribute eq hash sizeof bool index
    format dir array_finalize instancecheck subclasscheck'''.split()
class Meta(type): pass
def make(base, *args):
    cls = Meta('Trap', (base,), {})
    traps.append(cls)
    return np.zeros(2).view(cls) if base is np.ndarray else cls(*args)
traps = []
class Frame(pd.DataFrame): pass
class Zone(datetime.tzinfo): utcoffset = __repr__ = trap
values = [make(b) for b in (object, list, dict, tuple, set, str, bytes, int, float, Exception)]
values += [make(np.ndarray), make(types.ModuleType, 'm'), Frame({'a': [1]}), traps[0]]
values += [datetime.datetime(2024, 1, 1, tzinfo=Zone())]
globals().update({f'v{i}': v for i, v in enumerate(values)})
key = make(object); globals()[key] = globals()[5] = 0; keyed = {key: key}
held = pd.DataFrame({'o': [values[0]]})
for cls in [*traps, Frame, Meta]:
    for name in ('shape', 'columns', 'items', 'dtype', 'nbytes'):
        type.__setattr__(cls, name, property(trap))
    for hook in hooks:
        type.__setattr__(cls, f'__{hook}__', trap)
gen = (i for i in range(3)); it = iter([1, 2])
"""
    )
    assert session.run("values, keyed, held, gen, it, v0, v1, v10, v12, v13") == set()
    assert calls == []
    assert session.table["v12"]["columns"] == [{"name": "a", "dtype": "int64"}]
    assert [session.table[f"v{i}"]["preview"] for i in (0, 1, 10)] == [
        "Trap()",
        "Trap([])",
        "[0.0, 0.0]",
    ]
    assert (list(session.namespace["gen"]), list(session.namespace["it"])) == ([0, 1, 2], [1, 2])


@pytest.mark.parametrize("holder", ["C()", "[C()]", "np.array([C()])", "pd.Series([C()])"])
def test_nothing_is_kept_alive(holder):
    session = Session()
    alive = session.namespace["_1"] = weakref.WeakSet()
    session.run("import numpy as np, pandas as pd\nclass C:\n def __init__(s): _1.add(s)")
    gc.disable()
    try:
        session.run(f"big = {holder}")
        assert len(alive) == 1
        del session.namespace["big"]
        assert len(alive) == 0
    finally:
        gc.enable()


def test_what_the_table_has_no_room_for_is_counted_and_waits(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_VARIABLES", 5)
    choose, session, unlisted = random.Random(1), Session(), 0
    names = [*"abcdefgh", "é" * 128, "é" * 129]
    for step in range(400):
        statements = [
            choose.choice([f"{name} = [{step}]", f"{name} = {step}", f"globals().pop({name!r}, 0)"])
            for name in choose.sample(names, 3)
        ]
        session.run("\n".join(statements))
        unlisted = session.report.get("unlisted", unlisted)
        present = session.namespace.keys() & set(names)
        assert len(session.table) == min(5, len(present - {names[-1]}))
        assert len(session.table) + unlisted == len(present)
        for name, variable in session.table.items():
            assert variable["preview"] == repr(session.namespace[name])


def test_another_object_at_the_same_address():
    session = Session()
    session.run("x = [1]")
    # To the tracker this is what a freed list's successor at the same address looks like.
    session.namespace["x"][:] = [2]
    assert session.run("unrelated = 0") == {"x", "unrelated"}


def test_the_first_few_names_are_described_however_late_it_is():
    session = Session(Budgets(describe=0, catch_up=0, always=2))
    session.run("a = 1; b, c, d = [2], [3], [4]")
    assert [session.table[name]["preview"] for name in "abcd"] == ["1", "[2]", "[3]", "…"]


def test_the_first_few_changes_in_place_are_found_however_late_it_is():
    session = Session(Budgets(describe=0, catch_up=0, sweep=0, sweep_after_change=0, always=2))
    session.run("a, b = [], []")
    assert session.run("a.append(1); b.append(2)") == {"a", "b"}


def test_past_the_budget_names_are_outlined_and_completed_later():
    session = Session(Budgets(describe=0, always=0, catch_up=600))
    assert len(session.run("globals().update({f'v{i}': [i] for i in range(10_000)})")) == 10_000
    assert (session.table["v7"]["type"], session.table["v7"]["preview"]) == ("list", "…")
    assert len(session.run("del v8")) == 9_999
    assert (session.table["v7"]["preview"], session.table["v7"]["refined"]) == ("[7]", True)
    assert session.run("1 + 1") == set()


def test_an_idle_cell_runs_as_many_lines_whatever_the_namespace_holds():
    def lines(variables, cells):
        session = Session()
        session.run(f"globals().update({{f'v{{i}}': [i] for i in range({variables})}})")
        for _ in range(cells):
            session.run("1 + 1")
        events = collections.Counter()

        def trace(frame, event, arg):
            events[event] += 1
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            session.tracker.changes("1 + 1")
        finally:
            sys.settrace(previous)
        return events["line"]

    assert 0 < lines(2, 2) == lines(1000, 500)


def test_both_ways_to_read_addresses_agree():
    for values in [(), (None,), tuple(object() for _ in range(1000))]:
        assert bindings._addresses(values) == bindings._addresses_by_id(values)


@pytest.mark.parametrize("seed", range(10))
def test_the_differences_add_up_to_the_namespace(seed):
    rng = random.Random(seed)
    session = Session()
    forms = [
        "{a} = {n}",
        "{a} = {n} / 7",
        "{a} = [{n}]",
        "{a} = {{'k': '{n}'}}",
        "{a} = globals().get('{b}')",
        "{a} = 0; del {a}",
        "{a} = None; {a} = [{n}]",
        "exec('{a} = 0; del {a}; {a} = ({n},)')",
        "if type(globals().get('{a}')) is list: {a}[0] = {n}",
        "1 + 1",
    ]
    for _ in range(200):
        cell = [
            rng.choice(forms).format(
                a=rng.choice("abcde"), b=rng.choice("abc"), n=rng.randint(-2, 2)
            )
            for _ in range(rng.randint(1, 3))
        ]
        session.run("\n".join(cell))
        expected = {k: repr(v) for k, v in session.namespace.items() if not k.startswith("_")}
        assert {k: v["preview"] for k, v in session.table.items()} == expected, cell


def test_reports_from_several_threads_name_each_variable():
    session, seen = Session(), []

    def work(prefix):
        for i in range(300):
            session.namespace[f"{prefix}{i}"] = [i]
            seen.extend(v["name"] for v in session.tracker.changes("x").get("set", []))

    threads = [threading.Thread(target=work, args=(prefix,)) for prefix in "abc"]
    session.tracker = Tracker(session.namespace, {})
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(seen) == {f"{prefix}{i}" for prefix in "abc" for i in range(300)}


@pytest.mark.parametrize("seed", range(5))
def test_no_part_of_a_password_shows_wherever_the_cut_falls(seed):
    rng = random.Random(seed)
    password = "QZ" + "".join(rng.choices("QZ'\"\\ß /", k=rng.choice([4, 30, 300]))) + "QZ"
    masking.hide(password)
    session = Session()
    session.namespace["pw"] = password
    session.run("import pandas as pd, numpy as np, urllib.parse")
    assert session.table["pw"]["preview"] == "'********'"
    for padding in range(0, 130, 3):
        session.run(
            f"t = '.' * {padding} + pw * 2; b = t.encode(); lower = t.lower(); r = repr([t])\n"
            "nested = {t: [b]}; url = urllib.parse.quote(t); df = pd.DataFrame({t: [t]})\n"
            "a = np.array([t]); s = pd.Series([b])"
        )
        for variable in session.report["set"]:
            assert not {"q", "z"} & set(str([variable["preview"], variable.get("columns")]).lower())


def test_passwords_that_overlap():
    masking.hide("abcd")
    masking.hide("cdef")
    masking.hide("")
    assert masking.clip("-abcdef-", 100) == "-********-"
    assert masking.clip("-abcd-", 2) == "-********…"
