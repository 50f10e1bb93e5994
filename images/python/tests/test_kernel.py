"""A real kernel, driven as the host drives it."""

import os
import subprocess
import sys
import zipfile

import pytest

TABLE = "application/vnd.cellblock.table+json"
FIGURE = "application/vnd.cellblock.figure+json"
PRELOAD = ["numpy", "pandas", "matplotlib.pyplot"]


def test_only_the_users_names_and_only_differences(kernel):
    assert set(kernel.run("x = 1; _private = 2; open = 3; x").set) == {"x", "_private", "open"}
    assert "cellblock" not in kernel.run("x + _").reply["metadata"]
    assert kernel.run("!true").report == {}
    assert kernel.run("del x").removed == ["x"]
    assert kernel.run("%reset -f").report == {"variables": {"removed": ["_private", "open"]}}
    assert kernel.run("y = [1]").set["y"]["preview"] == "[1]"


def test_a_failed_cell_sets_what_came_before_the_failure(kernel):
    kernel.run("a = b = c = 1")
    assert set(kernel.run("a = 1; new = 2; b = 1 / 0; c = 1", status="error").set) == {"a", "new"}
    assert kernel.run("a = (", status="error").set == {}


def test_await_and_magics(kernel):
    kernel.run("import asyncio; a = 1; lst = []")
    assert set(kernel.run("await asyncio.sleep(0)\na = 1").set) == {"a"}
    assert set(kernel.run("%time lst.append(1)").set) == {"lst"}
    assert set(kernel.run("%%capture\na = 1").set) == {"a"}


def test_a_silent_cells_changes_come_with_the_next(kernel):
    kernel.run("lst = []")
    assert kernel.run("lst.append(1); x = 1", silent=True).report == {}
    assert set(kernel.run("1 + 1").set) == {"lst", "x"}


def test_an_interrupted_cell(kernel):
    request = kernel.start("import time\nx = 1\nprint(flush=True)\nwhile True: time.sleep(0.01)")
    kernel.await_print(request)
    kernel.manager.interrupt_kernel()
    result = kernel.finish(request)
    assert (result.content["ename"], set(result.set)) == ("KeyboardInterrupt", {"time", "x"})


def test_an_interrupt_during_tracking_loses_nothing(kernel):
    result = kernel.run(
        "import signal\n"
        "def interrupted(*args, tracker=get_ipython().kernel.tracker):\n"
        "    del tracker.changes\n"
        "    signal.raise_signal(signal.SIGINT)\n"
        "    return tracker.changes(*args)\n"
        "get_ipython().kernel.tracker.changes = interrupted"
    )
    assert set(result.set) == {"signal", "interrupted"}
    kernel.run("signal.raise_signal(signal.SIGINT)", status="error")


def interrupt_before_next_cell(kernel, times):
    kernel.run(
        "import asyncio, signal\n"
        "def hook(info, events=get_ipython().events):\n"
        "    global survived\n"
        "    events.unregister('pre_run_cell', hook)\n"
        f"    for survived in range({times}): signal.raise_signal(signal.SIGINT)\n"
        "    survived += 1\n"
        "get_ipython().events.register('pre_run_cell', hook)"
    )


@pytest.mark.parametrize("code", ["ran = 1", "ran = 1; await asyncio.sleep(1000)"])
def test_an_interrupt_before_the_first_statement_ends_the_cell(kernel, code):
    interrupt_before_next_cell(kernel, times=1)
    assert kernel.run(code, status="error").content["ename"] == "KeyboardInterrupt"
    assert kernel.value("['ran' in globals(), survived]") == [False, 1]
    assert kernel.value("signal.getsignal(signal.SIGINT) is signal.default_int_handler")


def test_a_second_interrupt_stops_a_hook_and_the_cell(kernel):
    interrupt_before_next_cell(kernel, times=3)
    assert kernel.run("ran = 1", status="error").content["ename"] == "KeyboardInterrupt"
    assert kernel.value("['ran' in globals(), survived]") == [False, 1]


def test_a_subshell_reports_beside_a_running_cell(kernel):
    kernel.client.control_channel.send(kernel.client.session.msg("create_subshell_request", {}))
    subshell = kernel.client.get_control_msg(timeout=120)["content"]["subshell_id"]
    kernel.run("import threading; go = threading.Event()")
    main = kernel.start("print(flush=True); go.wait(); late = 1\n%checkpoint main")
    kernel.await_print(main)
    beside = kernel.run("x = 1", subshell=subshell)
    assert "x" in beside.set
    assert "actions" not in beside.report
    kernel.start("go.set()", subshell=subshell, silent=True)
    result = kernel.finish(main)
    assert "late" in result.set
    assert result.report["actions"] == [{"action": "checkpoint", "name": "main"}]


def test_a_password_is_masked_and_other_input_is_not(kernel):
    request = kernel.start("import getpass; pw = getpass.getpass(); both = [input(), f'u:{pw}@h']")
    for answer in ("s3cret-word", "plain"):
        kernel.client.get_stdin_msg(timeout=120)
        kernel.client.input(answer)
    variables = kernel.finish(request).set
    assert variables["pw"]["preview"] == "'********'"
    assert variables["both"]["preview"] == "['plain', 'u:********@h']"


def test_the_whole_table_starts_the_differences_afresh(kernel):
    kernel.run("a = 1")
    kernel.run("b = 2", silent=True)
    table = kernel.op("variables").content["variables"]
    assert (table["reset"], [v["name"] for v in table["set"]]) == (True, ["a", "b"])
    assert kernel.run("a + b").report == {}


def test_checkpoint_magics(kernel):
    result = kernel.run("%checkpoint\n%checkpoint 'a {1} b'\n%checkpoints\n%rollback it's loaded")
    assert result.outputs == []
    assert [(a["action"], a["name"]) for a in result.report["actions"]] == [
        ("checkpoint", ""),
        ("checkpoint", "a {1} b"),
        ("checkpoints", ""),
        ("rollback", "it's loaded"),
    ]
    for bad in ('%checkpoint "open', "%checkpoints x", "%rollback " + "x" * 201):
        result = kernel.run(bad, status="error")
        assert (result.content["ename"], result.report) == ("UsageError", {})


@pytest.mark.parametrize(
    ("code", "ran"),
    [
        ("ran += 'a'\n%checkpoint\nran += 'b'", ""),
        ("%rollback\nran += 'a'", ""),
        ("for c in 'ab':\n    ran += c\n    %checkpoint", ""),
        ("with open('/dev/null'):\n    %checkpoint", ""),
        ("try:\n    %checkpoint\nfinally:\n    ran += 'a'", ""),
        ("try:\n    %checkpoint\nexcept Exception:\n    pass\nelse:\n    ran += 'a'", ""),
        ("if True:\n    %checkpoint\nran += 'a'", ""),
        ("get_ipython().run_line_magic('checkpoint', ''); ran += 'a'", ""),
        ("def f():\n    %checkpoint\n    ran.append('b')\nran += 'a'\nf()\n%checkpoint", "a"),
        ("m = 'rollback'; ran += 'a'\nget_ipython().run_line_magic(m, '')\nran += 'b'", "a"),
        ("%%time\nran += 'a'\n%checkpoint\nran += 'b'", "a"),
    ],
)
def test_a_magic_with_code_after_it_is_refused(kernel, code, ran):
    kernel.run("ran = []")
    result = kernel.run(code, status="error")
    assert result.content["ename"] == "MisplacedMagic"
    assert [m["msg_type"] for m in result.outputs].count("error") == 1
    assert "actions" not in result.report
    assert kernel.value("''.join(ran)") == ran


@pytest.mark.parametrize(
    "code",
    [
        "x = 1\n%checkpoint a\n# a comment\n%checkpoints",
        "checkpoint a",
        "import asyncio; await asyncio.sleep(0)\n%checkpoint a",
        "if False:\n    %rollback\nelse:\n    %checkpoint a",
        "try:\n    1 / 0\nexcept ZeroDivisionError:\n    %checkpoint a",
        "get_ipython().run_line_magic(\n    'checkpoint',\n    'a',\n)",
    ],
)
def test_a_magic_that_ends_its_cell_is_noted(kernel, code):
    assert kernel.run(code).report["actions"][0] == {"action": "checkpoint", "name": "a"}


@pytest.mark.parametrize(
    ("code", "action", "count"),
    [("%undo", "undo", ""), ("# oops\n%undo  3 ", "undo", "3"), ("%redo x", "redo", "x")],
)
def test_undo_and_redo_are_noted_as_typed(kernel, code, action, count):
    assert kernel.run(code).report["actions"] == [{"action": action, "name": count}]


@pytest.mark.parametrize(
    "code",
    [
        "ran = 1\n%undo",
        "%undo\n%undo",
        "%redo\n%checkpoint",
        "if True:\n    %undo",
        "get_ipython().run_line_magic('un' + 'do', '')",
        "%time %undo",
    ],
)
def test_undo_must_be_alone_in_its_cell(kernel, code):
    result = kernel.run(code, status="error")
    assert (result.content["ename"], result.report.get("actions")) == ("MisplacedMagic", None)
    assert kernel.value("'ran' in globals()") is False


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("t = threading.Timer(600, print); t.start()", "t.cancel(); t.join()"),
        ("t = asyncio.ensure_future(asyncio.Event().wait())", "t.cancel()"),
        ("t = asyncio.get_running_loop().call_later(600, print)", "t.cancel()"),
        ("signal.alarm(600)", "signal.alarm(0)"),
    ],
)
def test_a_kernel_is_still_only_without_work_in_the_background(start_kernel, begin, end):
    kernel = start_kernel()
    # Outside a sandbox there are other processes, and threads that stand in for the guest.
    kernel.run("import cellblock_kernel.stillness as s; s._has_processes = lambda: False")
    kernel.run("import asyncio, signal, threading")
    kernel.run("for t in threading.enumerate(): t.is_pydev_daemon_thread = True")
    kernel.run(begin)
    assert kernel.op("tidy").content["still"] is False
    kernel.run(end)
    assert kernel.op("tidy", brief=True).content["still"] is True


def test_descriptions_come_only_when_asked_for(kernel):
    code = (
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "df = pd.DataFrame({'a': [1]}); display(df['a'])\n"
        "plt.plot([1], label='l'); plt.legend()\n"
        "plt.suptitle('S'); plt.title('T'); plt.xlabel('X')\n"
        "df"
    )
    series, frame, figure = kernel.run(code, describe=True).bundles
    assert (series[TABLE]["kind"], frame[TABLE]["rows"]) == ("series", [[1]])
    assert "image/png" in figure
    axes = {"title": "T", "xlabel": "X", "ylabel": "", "legend": ["l"]}
    assert figure[FIGURE] == {"version": 1, "title": "S", "axes": [axes]}
    assert [{TABLE, FIGURE} & set(bundle) for bundle in kernel.run(code).bundles] == [set()] * 3


def test_a_failure_to_describe_costs_nothing(kernel):
    result = kernel.run(
        "from matplotlib.figure import Figure\n"
        "class Odd(Figure):\n"
        "    def get_suptitle(self): raise RuntimeError\n"
        "Odd()",
        describe=True,
    )
    assert [message["msg_type"] for message in result.outputs] == ["execute_result"]
    assert FIGURE not in result.bundles[0]


def test_table_pages_and_errors(kernel):
    kernel.run("import pandas as pd; df = pd.DataFrame({'a': [1, 2, 3]}); n = 1")
    assert kernel.op("table", name="df", offset=1, limit=1).content["table"]["rows"] == [[2]]
    assert bytes(kernel.op("table", name="df", format="csv").reply["buffers"][0]) == b"a\n1\n2\n3\n"
    for op, arguments, ename in [
        ("table", {"name": "nope"}, "NotFound"),
        ("table", {"name": "n"}, "NotATable"),
        ("table", {"name": "df", "format": "xml"}, "Unsupported"),
        ("table", {"name": "df", "limit": "1"}, "ValueError"),
        ("nope", {}, "Unsupported"),
    ]:
        assert kernel.op(op, status="error", **arguments).content["ename"] == ename
    assert kernel.run("df").report == {}


def test_a_reader_that_lags_loses_no_output(kernel):
    code = (
        "k = get_ipython().kernel\n"
        "for i in range(5000):\n"
        "    text = {'name': 'stdout', 'text': '.' * 1000}\n"
        "    k.session.send(k.iopub_socket, 'stream', text, k.get_parent())"
    )
    assert len(kernel.run(code).text) == 5000 * 1000


def test_a_wheel_is_importable_once_installed(kernel):
    with zipfile.ZipFile(f"{kernel.home}/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "answer = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    kernel.run("import tiny", status="error")
    kernel.run("%pip install --user --no-index --break-system-packages tiny-1-py3-none-any.whl")
    assert kernel.value("__import__('tiny').answer") == 42


def test_a_template_behaves_as_a_stock_kernel(start_kernel):
    stock, ours = start_kernel(["-m", "ipykernel_launcher"]), start_kernel()
    assert ours.op("variables").content["variables"]["set"] == []
    assert ours.run("", silent=True).outputs == []
    loaded = "[m for m in ('numpy', 'pandas', 'matplotlib') if m in __import__('sys').modules]"
    assert ours.value(loaded) == []
    missing = ours.op("preload", modules=[*PRELOAD, "this", "no_such_module"]).content["missing"]
    assert missing == ["no_such_module"]
    ours.op("rehearse")
    stock.value(loaded)

    def observe(kernel):
        cells = [
            "print(sorted(globals()), In[:-1], Out)",
            "import sys, site; print([p for p in sys.path if p != site.getusersitepackages()])",
            "import pandas as pd; pd.DataFrame({'a': [1.5]})",
            "import matplotlib.pyplot as plt; plt.rcParams['lines.color'] = 'r'; plt.plot([1, 2]);",
            "print(plt.rcParams, plt.get_fignums(), plt.isinteractive())",
            "%matplotlib inline\npd.Series([1, 2]).plot();",
        ]
        results = [kernel.run(cell) for cell in cells]
        return [(r.content["execution_count"], r.text, r.bundles) for r in results]

    # A slow first search for fonts would print a warning.
    fonts = [sys.executable, "-c", "import matplotlib.font_manager"]
    subprocess.run(fonts, env={"HOME": stock.home, "PATH": os.environ["PATH"]}, check=True)
    expected = observe(stock)
    assert "image/png" in expected[3][2][0]
    assert observe(ours) == expected
    threads = ours.value("[t.name for t in __import__('threading').enumerate()]")
    assert "IPythonHistorySavingThread" not in threads


@pytest.mark.parametrize("reseed", [False, True])
def test_renew(kernel, reseed):
    kernel.run("import multiprocessing, random, tempfile, uuid, numpy as np, pandas")

    def clone():
        kernel.run(
            "random.seed(1); np.random.seed(1); tempfile._get_candidate_names().rng.seed(1)\n"
            "multiprocessing.current_process().authkey = b'same'\n"
            "get_ipython().kernel.session.message_count = 0"
        )
        header = kernel.op("renew", reseed=reseed, session="kept").reply["header"]
        assert header["session"] == "kept"
        kernel.op("rehearse")
        return header["msg_id"], *kernel.value(
            "[tempfile.mktemp(), uuid.uuid1().node, random.random(), np.random.rand(),"
            " multiprocessing.current_process().authkey.hex()]"
        )

    differs = [a != b for a, b in zip(clone(), clone(), strict=True)]
    assert differs == [True] * 3 + [reseed] * 3
    assert kernel.op("renew").reply["header"]["session"] != "kept"


def test_activate(start_kernel, tmp_path):
    kernel = start_kernel()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "from_path.py").touch()
    (tmp_path / "from_cwd.py").touch()
    kernel.op("activate", status="error", env={"EARLY": "1", "A=B": "x"}, dir=str(tmp_path))
    kernel.op("activate", status="error", env={"EARLY": "1"}, dir=str(tmp_path / "from_cwd.py"))
    kernel.op("activate", env=None, dir=None)
    env = {"TZ": "XXX-9", "TMPDIR": str(tmp_path), "PYTHONPATH": str(tmp_path / "lib")}
    kernel.op("activate", env=env, dir=str(tmp_path))
    kernel.run("import os, tempfile, time, from_path, from_cwd")
    seen = kernel.value("[os.getenv('EARLY'), time.timezone, os.getcwd(), tempfile.gettempdir()]")
    assert seen == [None, -9 * 3600, str(tmp_path), str(tmp_path)]


@pytest.mark.parametrize(
    ("sabotage", "tracked"),
    [
        ("sys.modules['cellblock_kernel.kernel'] = None", False),
        ("import IPython.core.magic as m; m.no_var_expand = None", True),
    ],
)
def test_the_kernel_runs_when_a_hook_does_not_fit(start_kernel, launch_path, sabotage, tracked):
    script = f"import runpy, sys, ipykernel.zmqshell; {sabotage}\n"
    script += f"runpy.run_path({launch_path!r}, run_name='__main__')"
    kernel = start_kernel(["-c", script])
    said = kernel.finish(kernel.send("kernel_info_request", {})).content["cellblock_tuning"]
    assert ("did not load" in said["reason"]) != tracked
    result = kernel.run("x = 6; x * 7")
    assert result.bundles == [{"text/plain": "42"}]
    assert ("x" in result.set) == tracked
