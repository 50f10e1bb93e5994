"""Stock JupyterLab in Chromium, with --gateway-url."""

import json
import re

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from selenium.webdriver import ActionChains, Keys
from support.browser import save_screenshot
from support.gateway import start_gateway
from support.lab import Notebook, open_lab
from support.processes import wait_for

SANDBOX = "!dmesg | head -1"
TABLE = """\
import numpy as np, pandas as pd

growth = np.random.default_rng(7).normal([3, 2, 1], 9, (365, 3)).cumsum(axis=0)
sales = pd.DataFrame(200 + growth, pd.date_range("2026", periods=365), ["North", "South", "West"])
sales.tail(3).round(1)"""
PLOT = (
    'sales.plot(figsize=(9, 2.2), title="Daily sales").spines[["top", "right"]].set_visible(False)'
)
SLIDER = """\
from ipywidgets import IntSlider
window = IntSlider(7, min=1, max=30, description="Days")
window"""

# The size of the frame whose column is dropped. Each row has four numbers of 8 bytes.
UNDO_FRAME_BYTES = 8 << 20


def drag_to_end(cell):
    handle, track = cell.find(".noUi-handle"), cell.find(".noUi-base")
    cell.lab.evaluate("arguments[0].scrollIntoView({block: 'center'})", handle)
    ActionChains(cell.lab.browser).drag_and_drop_by_offset(handle, track.size["width"], 0).perform()


def stored_history(gateway, session_id):
    """A session's executions, each with its outputs, read from Redis itself."""
    fields = gateway.redis.hgetall(f"cellblock:history:{session_id}")
    return [
        json.loads(fields[str(number)])
        | {"outputs": " ".join(v for k, v in fields.items() if re.fullmatch(rf"{number}:\d+", k))}
        for number in sorted(int(field) for field in fields if field.isdigit())
    ]


def stored_variables(gateway, session_id):
    fields = gateway.redis.hgetall(f"cellblock:variables:{session_id}")
    return {name: json.loads(value) for name, value in fields.items()}


def test_a_notebook_runs_and_is_remembered_in_redis(lab, gateway, tmp_path):
    sources = [SANDBOX, TABLE, PLOT, SLIDER, "%checkpoint loaded"]
    cells = [new_markdown_cell("## Sales by region"), *map(new_code_cell, sources)]
    notebook = lab.open_notebook("sales.ipynb", cells)
    sandbox, table, plot, slider, saved = (notebook.start_cell(i).wait() for i in range(1, 6))
    sandbox.shows("gVisor")
    assert table.find("table.dataframe thead").text.split() == ["North", "South", "West"]
    picture = plot.find(".jp-RenderedImage img")
    wait_for(lambda: picture.get_property("naturalWidth") > 500, "the plot to be drawn")
    assert slider.find(".widget-readout").text == "7"
    saved.shows("Saved checkpoint 'loaded'.")
    lab.evaluate("void (jupyterapp.shell.collapseLeft(), panel.content.outerNode.scrollTo(0, 0))")
    lab.evaluate("panel.context.save()")
    notebook.wait_until_idle()
    save_screenshot(lab.browser, "jupyterlab.png", tmp_path)

    drag_to_end(slider)
    wait_for(lambda: notebook.run("window.value").text() == "30", "the kernel's slider to move")

    question = notebook.start('region = input("Region? ")\nprint("Chose", region)')
    question.find(".jp-Stdin-input").send_keys("Süd", Keys.ENTER)
    question.wait().shows("Chose Süd")

    endless = notebook.start('import time\nprint("looping")\nwhile True: time.sleep(0.05)')
    endless.shows("looping")
    lab.command("notebook:interrupt-kernel")
    endless.wait().shows("KeyboardInterrupt")
    notebook.run("sales.shape").shows("(365, 3)")

    def variables():
        return stored_variables(gateway, notebook.session_id)

    wait_for(lambda: "time" in variables(), "the variables to reach Redis")
    assert variables()["sales"]["shape"] == [365, 3]
    assert variables()["region"]["preview"] == "'Süd'"

    notebook.restart()
    notebook.run("fresh = 6 * 7\n'sales' in dir()").shows("False")
    wait_for(lambda: "fresh" in variables(), "the new variables to reach Redis")
    assert {name: value["preview"] for name, value in variables().items()} == {"fresh": "42"}

    history = stored_history(gateway, notebook.session_id)
    assert [execution["code"] for execution in history[:5]] == sources
    assert "<table" in json.loads(history[1]["outputs"])["data"]["text/html"]
    assert any("Chose S" in execution["outputs"] for execution in history)
    failures = [execution["error"]["name"] for execution in history if execution["status"] != "ok"]
    assert failures == ["KeyboardInterrupt"]
    assert (history[-1]["execution_count"], history[-1]["run"]) == (1, history[0]["run"] + 1)


def test_undo_brings_back_a_dropped_column(lab, gateway):
    rows = UNDO_FRAME_BYTES // 32
    notebook = lab.open_notebook("undo.ipynb")
    notebook.run(f"""import numpy as np, pandas as pd
frame = pd.DataFrame({{name: np.arange({rows}) for name in ("a", "b", "price", "c")}})""")
    path = f"/v1/sessions/{notebook.session_id}"

    def is_saved():
        session = gateway.call("GET", path)
        return session.get("last_saved", {}).get("execution") == session["executions"]

    wait_for(is_saved, "the session to take a step")
    notebook.run("del frame['price']\nlist(frame)").shows("['a', 'b', 'c']")
    notebook.run("%undo").shows("del frame['price']")
    notebook.run("list(frame), int(frame.price.sum())").shows(
        f"(['a', 'b', 'price', 'c'], {rows * (rows - 1) // 2})"
    )


@pytest.mark.soak
def test_rollback_brings_back_variables_and_files(lab):
    notebook = lab.open_notebook("rollback.ipynb")
    notebook.run("import os\nitems = [1, 2]\nopen('notes', 'w').close()\n%checkpoint safe")
    notebook.run("items.clear()\nos.remove('notes')\nitems, os.listdir()").shows("([], [])")
    notebook.run("%checkpoints").shows("'safe'")
    notebook.run("%rollback safe").shows("Rolled back to checkpoint 'safe'.")
    notebook.run("items, os.listdir()").shows("([1, 2], ['notes'])")


SLIDERS = """\
import os, ipywidgets
slider, label = ipywidgets.IntSlider(7, max=30), ipywidgets.Label("unmoved")
slider.observe(lambda move: setattr(label, "value", f"from {move.old} to {move.new}"), "value")
slider.observe(lambda move: move.new == 30 and os._exit(1), "value")
spare = ipywidgets.HBox([ipywidgets.Label("spare")])
ipywidgets.VBox([slider, label])"""
CRASH_AT_INTERRUPT = """\
import signal
try:
    {}
    signal.pause()
finally:
    os._exit(2)"""


def test_widgets_follow_every_restore(lab, gateway):
    notebook = lab.open_notebook("widgets.ipynb")
    shown = notebook.run(SLIDERS).shows("unmoved")
    notebook.run("%checkpoint seven")
    change = "slider.value = 1; spare.children[0].close(); spare.close(); "
    change += "display(ipywidgets.Label('later'))"
    path = f"/v1/sessions/{notebook.session_id}"

    def is_back_at_seven():
        wait_for(lambda: shown.text().split() == ["7", "unmoved"], shown.text)

    def nudge():
        shown.find(".noUi-handle").send_keys(Keys.ARROW_RIGHT)
        shown.shows("from 7 to 8")

    later = notebook.run(change).shows("later")
    shown.shows("from 7 to 1")
    notebook.run("%rollback seven")
    is_back_at_seven()
    wait_for(lambda: not later.text(), later.text)
    notebook.run("spare").shows("spare")
    nudge()

    gateway.call("POST", path + "/rollback", {"checkpoint": "seven"})
    is_back_at_seven()

    failing = {"code": "slider.value = 2; 1 / 0", "atomic": True}
    assert gateway.call("POST", path + "/execute", failing)["state"] == "rolled_back"
    # By its end the page has all that came before, and the next cell has a state to go back to.
    notebook.run("print(slider.value)\n%checkpoint").shows("7")
    is_back_at_seven()

    later = notebook.run(change).shows("later")
    shown.shows("from 7 to 1")
    notebook.run("%undo").shows("Took back 1 cell")
    is_back_at_seven()
    wait_for(lambda: not later.text(), later.text)

    # A cell that has ended would have an undo step, to which the crash would return.
    later = notebook.start(CRASH_AT_INTERRUPT.format(change)).shows("later")
    shown.shows("from 7 to 1")
    gateway.call("POST", path + "/interrupt")
    is_back_at_seven()
    wait_for(lambda: "later" not in later.text().split(), later.text)

    shown.find(".noUi-handle").send_keys(Keys.END)  # whose callback ends the kernel
    wait_for(lambda: "exit code 1" in str(gateway.session(notebook.session_id)), "the crash")
    is_back_at_seven()
    nudge()


@pytest.mark.soak
def test_a_crash_names_the_lost_cells(lab):
    notebook = lab.open_notebook("crash.ipynb")
    notebook.run("kept = 'safe'\n%checkpoint")
    notebook.start("lost = 1")  # not awaited, so no automatic checkpoint can follow it
    crash = notebook.start("import ctypes; ctypes.string_at(0)").wait()
    crash.shows("SIGSEGV").shows("In [2]: lost = 1")
    assert "kept = " not in crash.text()
    lab.find(".jp-Dialog .jp-mod-accept").click()  # Lab's own "Kernel Restarting"
    notebook.wait_until_idle()
    notebook.run("kept, 'lost' in dir()").shows("('safe', False)")


def test_what_the_relay_cannot_carry_becomes_a_notice(lab):
    notebook = lab.open_notebook("limits.ipynb")
    image = notebook.run("import ipywidgets\nipywidgets.Image(value=b'\\x89PNG\\xff' * 100)")
    image.shows("Binary data, such as an image widget's, was left out")
    giant = notebook.run("display({'text/plain': 'x' * (11 << 20)}, raw=True)")
    giant.shows("11.0 MiB was left out")
    notebook.run("6 * 7").shows("42")


def test_a_published_checkpoint_is_in_the_launcher(lab, gateway):
    source = lab.open_notebook("source.ipynb")
    source.run("total = sum(range(101))")
    path = f"/v1/sessions/{source.session_id}/publish"
    publication = gateway.call("POST", path, {"name": "sales data, loaded"})
    lab.close_all()
    lab.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")  # else once a minute
    lab.command("launcher:create")
    lab.find('.jp-LauncherCard[data-category="Notebook"][title="sales data, loaded"]').click()
    started = Notebook(lab)
    assert started.session_id != source.session_id
    started.run("total").shows("5050")
    gateway.call("DELETE", f"/v1/publications/{publication['name']}")


LIVE_OBJECTS = """\
import itertools, queue, threading, ipywidgets

squares = (n * n for n in itertools.count(1))
next(squares), next(squares)

with open("lines.txt", "w") as file:
    file.write("first\\nsecond\\n")
lines = open("lines.txt")
lines.readline()

questions, answers = queue.Queue(), queue.Queue()
threading.Thread(target=lambda: answers.put(questions.get() * 2), daemon=True).start()

slider, label = ipywidgets.IntSlider(1, max=30), ipywidgets.Label("unmoved")
slider.observe(lambda change: setattr(label, "value", f"the kernel saw {change.new}"), "value")
ipywidgets.VBox([slider, label])"""


@pytest.mark.soak
def test_live_objects_survive_sleep(browser, tmp_path):
    with (
        start_gateway(tmp_path, "--hibernate-after", "3s", "--pool-memory", "0") as gateway,
        open_lab(tmp_path, gateway, browser) as lab,
    ):
        notebook = lab.open_notebook("sleep.ipynb")
        widgets = notebook.run(LIVE_OBJECTS).shows("unmoved")

        def is_asleep():
            state = gateway.session(notebook.session_id)["state"]
            return state == "hibernated" and not gateway.sandbox_processes()

        wait_for(is_asleep, "the session to fall asleep")
        lab.evaluate("jupyterapp.serviceManager.kernels.refreshRunning()")
        lab.evaluate("panel.sessionContext.session.kernel.requestKernelInfo()")
        assert is_asleep(), "polling woke the session"

        cell = notebook.start("questions.put(21)\nnext(squares), lines.readline(), answers.get()")
        wait_for(gateway.sandbox_processes, "a sandbox to appear")
        cell.wait().shows("(9, 'second\\n', 42)")

        wait_for(is_asleep, "the session to fall asleep again")
        drag_to_end(widgets)
        widgets.shows("the kernel saw 30")
