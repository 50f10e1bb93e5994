"""The console in Chromium, on a gateway that has a base URL."""

import json
import select
import socket

import pytest
import requests
from selenium.webdriver import Keys
from support.browser import save_screenshot
from support.console import open_console
from support.gateway import start_gateway
from support.processes import PATIENCE, wait_for

TABLE = """\
import numpy as np, pandas as pd
regions = ["North", "South", "West"]
growth = np.random.default_rng(7).normal([3, 2, 1], 9, (365, 3)).cumsum(axis=0)
sales = pd.DataFrame(200 + growth, pd.date_range("2026", periods=365), regions)
sales.tail(3).round(1)"""
PLOT = """\
weekly = sales.resample("W").mean()
axes = weekly.plot(figsize=(8.4, 2.6), title="Weekly sales")
axes.spines[["top", "right"]].set_visible(False)"""
MARKUP = "<img src=x onerror=\"document.title='taken'\"><b>bold</b>"


@pytest.fixture(scope="module")
def based(tmp_path_factory):
    with start_gateway(tmp_path_factory.mktemp("console"), "--base-url", "/team/a") as gateway:
        yield gateway


@pytest.fixture
def console(browser, based):
    """Every test also checks that the page made no fault, and asked only its gateway."""
    with open_console(browser, based) as page:
        yield page
        assert page.evaluate("faults") == []
        assert page.requests()
        for url in page.requests():
            assert url.startswith(based.url + "/") and based.token not in url
    based.delete_sessions()


def start(gateway, name, *cells):
    session_id = gateway.call("POST", "/v1/sessions", {"labels": {"name": name}})["id"]
    for code in cells:
        result = post(gateway, session_id, "execute", code=code)
        assert result["status"] == "ok", result
    return session_id


def post(gateway, session_id, route, **body):
    return gateway.call("POST", f"/v1/sessions/{session_id}/{route}", body)


def test_a_token_is_asked_for_and_leaves_the_address(console, based):
    console.browser.get(based.url)  # no final slash
    console.shows("h1", "Sign in")
    console.press("wrong", Keys.ENTER)
    console.shows(".problem", "refused that token")
    console.press(based.token, Keys.ENTER)
    console.shows(".tally", "0 sessions")
    console.browser.refresh()
    console.click("Sign out")
    console.shows("h1", "Sign in")
    assert console.evaluate("sessionStorage.length") == 0

    for arrival in ("#token=", "?token="):
        console.browser.get(f"{based.url}/{arrival}{based.token}")
        console.shows(".tally", "0 sessions")
        assert console.browser.current_url == based.url + "/"
        assert console.evaluate("Object.values(sessionStorage)") == [based.token]
        assert console.evaluate("document.cookie + localStorage.length") == "0"
        console.click("Sign out")

    session_id = start(based, "lent", "6 * 7")
    console.open(session_id, post(based, session_id, "tokens", scope="read")["token"])
    console.shows(".output", "42")
    console.run("1")
    console.shows(".toast", "scope")
    assert console.find("textarea").get_property("value") == "1"


def test_the_files_need_no_token_and_are_cached(gateway):
    page = requests.get(gateway.url, timeout=PATIENCE)
    assert 'src="/console/js/main.js"' in page.text
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    known = {"If-None-Match": page.headers["ETag"]}
    assert requests.get(gateway.url, headers=known, timeout=PATIENCE).status_code == 304
    assert requests.get(gateway.url + "/console/js", timeout=PATIENCE).status_code == 404


def test_history_variables_and_the_tree_are_live(console, based, tmp_path):
    start(based, "nightly-report")
    session_id = start(based, "sales-by-region")
    console.prefer("light")
    console.open(session_id)
    console.shows(".history", "No cells yet")
    post(based, session_id, "execute", code=TABLE)  # by another client
    loaded = post(based, session_id, "checkpoints", name="loaded")
    post(based, session_id, "execute", code=PLOT)
    console.shows(".output thead", "North")
    wait_for(lambda: console.find(".picture").get_property("naturalWidth") > 500, "the plot")
    assert console.find(".picture").get_attribute("alt") == "Weekly sales"
    console.shows(".variable", "pandas.DataFrame 365 × 3")

    console.click("Show the rows of sales")
    console.click("Next")
    console.shows("dialog", "Rows 51 to 100 of 365")
    console.confirm("Close")

    console.click("Fork from loaded")
    console.shows(".toast", "Forked")
    fork_id = console.session_id()
    assert based.session(fork_id)["parent"]["checkpoint"] == loaded["id"]
    console.shows(".tree li:has(> .checkpoint) [aria-current]", fork_id[:8])
    wait_for(lambda: console.texts(".cell > .number") == ["1"], "the fork's history")
    based.call("PATCH", f"/v1/sessions/{fork_id}", {"labels": {"name": "forecast"}})
    console.click("Hibernate")
    console.shows(".state", "hibernated")

    post(based, session_id, "checkpoints", name="plotted")
    console.evaluate("document.querySelector('.tree a').click()")  # in one step: the tree redraws
    console.shows(".tree", "plotted")
    wait_for(lambda: "MiB" in console.texts(".meter")[0], "the memory")
    wait_for(lambda: "–" not in console.texts(".meter")[1], "the CPU's load")
    console.evaluate("document.getElementById('toasts').replaceChildren()")
    save_screenshot(console.browser, "console.png", tmp_path)

    console.click("Roll back to loaded")
    console.confirm("Roll back")
    console.shows(".cell[data-number='2']", "undone")
    wait_for(lambda: "weekly" not in console.texts(".variable .name"), "the variable to go")

    def background():
        return console.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    console.prefer("dark")
    assert background() != light
    console.click("Switch theme")
    assert background() == light
    console.evaluate("localStorage.clear()")

    console.resize(380, 740)
    wait_for(lambda: not console.texts(".sidebar"), "the sessions to make room")
    console.click("Inspect")
    console.shows(".variable", "sales")
    assert console.evaluate("document.documentElement.scrollWidth") == 380


def test_the_history_goes_back_to_before_a_cell(console, based):
    session_id = start(based, "undo")
    for code in ("n = 1", "n = 2", "n = 3"):
        post(based, session_id, "execute", code=code)
        post(based, session_id, "checkpoints")  # which is an undo step too
    console.open(session_id)
    console.click("Go back to before cell 3")
    console.confirm("Go back")
    console.shows(".cell[data-number='3']", "undone")
    assert post(based, session_id, "execute", code="n")["result"] == "2"

    console.click("Fork from before cell 2")
    console.shows(".toast", "Forked")
    wait_for(lambda: console.texts(".cell > .number") == ["1"], "the fork's history")
    assert post(based, console.session_id(), "execute", code="n")["result"] == "1"
    assert "undoable" not in based.call("GET", f"/v1/sessions/{console.session_id()}/history/1")
    assert console.texts(".cell[data-number='1'] .steps") == []


def test_forks_are_made_with_options_taken_and_deleted(console, based):
    session_id = start(based, "search", "import random; random.seed(1)")
    console.open(session_id)
    console.click("Fork with options")
    console.press(Keys.BACKSPACE, Keys.DELETE, "2", Keys.TAB, "wrong", Keys.ENTER)
    console.shows("dialog .problem", "NAME=VALUE")
    console.press(f"=a=b, name={MARKUP}", Keys.TAB, "10", Keys.TAB, "D")
    console.confirm("Fork")
    console.shows(".toast", "Made 2 forks")
    forks = based.call("GET", f"/v1/sessions?parent={session_id}")["sessions"]
    assert [fork["labels"] for fork in forks] == [{"wrong": "a=b", "name": MARKUP}] * 2
    assert all("expires" in fork for fork in forks)
    draw = "drawn = random.random(); drawn"
    first, second = (post(based, fork["id"], "execute", code=draw)["result"] for fork in forks)
    assert first != second

    console.click(f"Take the state of {forks[1]['id'][:8]}")
    console.confirm("Take")
    console.shows(".cell[data-number='2'] .output", second)
    console.shows(".variable", "drawn")
    console.click("Delete its forks")
    console.confirm("Delete")
    console.shows(".tally", "1 session")
    assert post(based, session_id, "execute", code="drawn")["result"] == second


def test_an_output_widget_shows_its_pictures(console, based):
    session_id = start(based, "widgets")
    console.open(session_id)
    code = """import ipywidgets, IPython.display
display(out := ipywidgets.Output())
with out:
    IPython.display.publish_display_data({'image/png': 'UE5H', 'text/plain': 'captured'})
    for n in range(30): display(n * 1000)"""
    post(based, session_id, "execute", code=code)
    console.click("Show more of this widget")
    console.shows(".output", "29000")
    assert console.find(".picture").get_attribute("alt") == "captured"


def test_the_keyboard_is_enough(console, based):
    other_id = start(based, "other")
    console.open()
    console.press("n")
    console.shows("dialog", "New session")
    console.press("typed", Keys.ENTER)
    console.shows("h1", "typed")
    session_id = console.session_id()

    console.type_cell("import time; print('be' + 'gun', flush=True); time.sleep(600)")
    console.shows(".cell[data-status=running] .output", "begun")
    console.press(Keys.ESCAPE, "s")
    console.tab_to("Interrupt")
    console.press(Keys.ENTER)
    console.shows(".failure", "KeyboardInterrupt")
    console.tab_to("Checkpoint")
    console.press(Keys.ENTER, "first", Keys.ENTER)
    console.shows(".tree", "first")
    console.await_no_dialog()
    console.press("v", Keys.ARROW_LEFT)
    console.shows("[role=tabpanel]", session_id)
    console.tab_to("Fork from first")

    console.press("s", Keys.ARROW_DOWN, Keys.ENTER)
    console.shows("h1", "other")
    console.press("/", "typed", Keys.ENTER)
    console.shows("h1", "typed")
    console.tab_to("Delete")
    console.press(Keys.ENTER, Keys.ENTER)  # Cancel has the focus
    console.await_no_dialog()
    console.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
    console.shows(".tally", "0 of 1 session")
    assert [s["id"] for s in based.call("GET", "/v1/sessions")["sessions"]] == [other_id]


def test_what_waits_behind_a_cell_can_be_cancelled(console, based):
    session_id = start(based, "patient", "n = 1")
    post(based, session_id, "checkpoints", name="early")
    post(based, session_id, "execute", code="n = 2; globals()['n' * 257] = 0")
    endless = "import time; time.sleep(600)"
    post(based, session_id, "execute", code=endless, timeout=600, background=True)
    console.open(session_id)
    console.shows(".state", "busy")
    console.shows(".panel", "1 variable is not listed")

    def await_queued(count):
        wait_for(lambda: based.session(session_id)["queued"] == count, f"{count} to be queued")

    for label, verb, leave in [
        ("Roll back to early", "Roll back", lambda: console.click("Cancel")),
        ("Checkpoint", "Save", lambda: console.press(Keys.ESCAPE)),
        ("Hibernate", "Hibernate", lambda: console.click("Close")),
        ("Fork", "Fork", lambda: console.click("Cancel")),
    ]:
        console.click(label)
        console.click(verb, within="dialog")
        await_queued(1)
        leave()
        await_queued(0)
        console.shows(".toast", "Cancelled before it began")
        console.evaluate("document.getElementById('toasts').replaceChildren()")

    console.click("Interrupt")
    assert post(based, session_id, "execute", code="n")["result"] == "2"
    assert len(based.call("GET", f"/v1/sessions/{session_id}/checkpoints")["checkpoints"]) == 1


def test_queued_cells_are_shown_as_text_and_withdrawn(console, based):
    session_id = start(based, "queue", "ran = []")
    for code in ("import time; time.sleep(600)", f"ran.append({MARKUP!r})", "ran.append('kept')"):
        post(based, session_id, "execute", code=code, timeout=600, background=True)
    console.open(session_id)
    console.shows(".queue", "kept")
    assert console.texts(".queue .code") == [f"ran.append({MARKUP!r})", "ran.append('kept')"]
    assert console.evaluate("document.querySelectorAll('.queue :is(img, b)').length") == 0

    console.click("Withdraw")
    console.shows(".toast", "Withdrawn before it began")
    console.shows(".cell[data-status=cancelled]", "bold")
    wait_for(lambda: console.texts(".queue .code") == ["ran.append('kept')"], "one to be left")
    console.click("Interrupt")
    assert post(based, session_id, "execute", code="ran")["result"] == "['kept']"
    wait_for(lambda: not console.texts(".queue"), "the queue to go")


# Requests to run code reach the gateway, and then `losses` of their answers are lost.
LOSE_ANSWERS = """
const realFetch = fetch, realTimeout = setTimeout;
window.losses = 0;
window.setTimeout = (work, delay) => realTimeout(work, losses > 0 ? Math.min(delay, 50) : delay);
window.fetch = async (url, options) => {
  const response = await realFetch(url, options);
  if (url.pathname.endsWith("/execute") && losses-- > 0) throw new TypeError("Failed to fetch");
  return response;
};
"""


def test_a_cell_whose_answer_is_lost_runs_once(console, based):
    session_id = start(based, "once", "n = 0")
    console.on_load(LOSE_ANSWERS)
    console.open(session_id)
    console.evaluate("losses = 1000")
    console.run("n += 1")
    wait_for(
        lambda: console.find("textarea").get_property("value") == "n += 1", "the code's return"
    )
    console.evaluate("losses = 0")
    console.type_cell("\nprint('first', n)")
    console.shows(".output", "first")
    assert console.texts(".output") == ["first 1"]

    console.evaluate("losses = 1")
    console.type_cell("n += 10")
    console.type_cell("print('then', n)")
    console.shows(".output", "then")
    assert console.texts(".output") == ["first 1", "then 11"]


def test_unsent_code_goes_at_signing_out(console, based):
    session_id = start(based, "private")
    console.open(session_id)
    console.find("textarea").send_keys("password = 'unsent'")
    console.click("Sign out")
    console.shows("h1", "Sign in")
    console.press(based.token, Keys.ENTER)
    console.shows("h1", "private")
    assert console.find("textarea").get_property("value") == ""


def test_only_a_request_for_files_wakes_a_session(console, based):
    make = "import os; os.mkdir('a & b'); open('a & b/50%+#.txt', 'w').write('kept'); n = 41"
    session_id = start(based, "sleeper", make + "; open('a & b/empty', 'w').close()")
    asleep = post(based, session_id, "hibernate")
    console.open(session_id)
    console.shows(".variable", "41")
    console.click("Details")
    console.shows(".details", session_id)
    console.shows(".details", "Tuning")
    console.click("Files")
    console.shows(".files", "Wake and list files")
    polls = len(console.requests())
    wait_for(lambda: len(console.requests()) > polls + 1, "more polls")
    now = based.session(session_id)
    assert (now["state"], now["last_activity"]) == ("hibernated", asleep["last_activity"])

    console.click("Wake and list files")
    console.click("a & b")
    console.click("empty")
    console.shows("dialog", "This file is empty")
    console.confirm("Close")
    console.click("50%+#.txt")
    console.shows("dialog pre", "kept")
    console.shows(".state", "idle")


def test_hostile_output_neither_runs_nor_connects(console, based):
    with socket.create_server(("127.0.0.1", 0)) as canary:
        url = f"http://127.0.0.1:{canary.getsockname()[1]}/"
        run = f"document.title = 'taken'; fetch('{url}')"
        html = f"""<p id=shown style="color: rgb(1, 2, 3)">shown</p><script>{run}</script>
            <img src={url} onerror="{run}"><link rel=preconnect href={url}>
            <meta http-equiv=refresh content="0;{url}"><video src={url} autoplay></video>
            <style>@import "{url}"; p {{ background: url({url}) }}</style>
            <iframe src={url}></iframe><iframe srcdoc="<link rel=preconnect href={url}>"></iframe>
            <object data={url}></object><a href={url} target=_top><i id=link>link</i></a>
            <form action={url}><input name=childNodes><button id=send>send</button></form>"""
        svg = f"""<svg xmlns="http://www.w3.org/2000/svg" onload="{run}"><script>{run}</script>
            <image href="{url}"/><a href="{url}"><text id="link" y="20">link</text></a></svg>"""
        table = "application/vnd.cellblock.table+json"
        bundles = [
            {"text/html": html},
            {"image/svg+xml": svg},
            {"text/html": "<p id=shown>large</p><!--" + "x" * 100_000},  # stored as a blob
            {"application/javascript": run},
            {"text/markdown": MARKUP},
            {"image/png": f'"><img src={url}>'},
            {table: {"version": 1, "columns": [{"name": MARKUP}, None], "rows": [[MARKUP], 7]}},
            {table: {"version": 1, "columns": 3}, "text/plain": "no table"},
        ]
        cell = f"""import json  # {MARKUP}
for bundle in json.loads({json.dumps(bundles)!r}): display(bundle, raw=True)
globals()[{MARKUP!r}] = {MARKUP!r}
open('<b>bold<b>.html', 'w').write({html!r})
print('\\x1b[31m' + {MARKUP!r})"""
        session_id = start(based, MARKUP, cell)
        post(based, session_id, "checkpoints", name="<b>bold<b>")
        console.open(session_id)
        for place in ("h1", ".row", ".variable", ".text .ansi-1", "th", "td", ".code"):
            console.shows(place, "<b>bold</b>")
        console.shows(".tree", "<b>bold<b>")
        console.shows(".output", "no table")

        def examine(selector, *clicks):
            with console.inside(console.find(selector)):
                for target in clicks:
                    console.find(target).click()
                assert console.evaluate("[origin, document.title]") == ["null", "Output"]
                assert console.evaluate("location.href") == based.url + "/console/frame"
                return console.evaluate("getComputedStyle(document.body.firstElementChild).color")

        assert examine(".output:nth-child(1) iframe", "#link", "#send") == "rgb(1, 2, 3)"
        examine(".output:nth-child(2) iframe", "#link")
        console.evaluate("arguments[0].scrollIntoView()", console.find(".output:nth-child(3)"))
        examine(".output:nth-child(3) iframe", "#shown")
        console.click("Files")
        console.click("<b>bold<b>.html")
        examine("dialog iframe", "#link")

        assert console.browser.title == f"{MARKUP} · Cellblock"
        assert console.evaluate("document.querySelector('body :is(b, script, [onerror])')") is None
        assert select.select([canary], [], [], 0)[0] == []
        # Without the policy, the canary does hear the browser.
        with open_console(console.browser, based) as unguarded:
            unguarded.browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
            unguarded.open()
            unguarded.evaluate("void (new Image().src = arguments[0])", url)
            assert select.select([canary], [], [], PATIENCE)[0]


# A thousand sandboxes don't fit a test, so the gateway's one session is repeated on its way in.
STRETCH = """
const realFetch = fetch;
window.fetch = async (url, options) => {
  const response = await realFetch(url, options);
  if (!url.pathname.endsWith("/v1/sessions")) return response;
  const [real] = (await response.json()).sessions;
  const copy = (_, i) => ({ ...real, id: `id-${i}`, node: `node-${i}`, labels: { name: `n${i}` } });
  return Response.json({ sessions: [...Array.from({ length: 999 }, copy), real] });
};
"""


def test_long_lists_are_drawn_in_part(console, based):
    session_id = start(based, "long", "early = 1")
    cells = [{"cell_type": "code", "source": "pass", "metadata": {}, "outputs": []}] * 118
    post(based, session_id, "notebook", nbformat=4, nbformat_minor=4, metadata={}, cells=cells)
    post(based, session_id, "execute", code="print(*range(5000), sep='\\n')")
    console.on_load(STRETCH)
    console.open(session_id)
    console.shows(".tally", "1,000 sessions")
    console.press("s", Keys.END)
    console.shows(".row.cursor", "node-0")
    assert len(console.texts(".row")) < 40

    def numbers():
        shown = console.texts(".cell > .number")
        return shown and (int(shown[0]), int(shown[-1]))

    console.shows(".gap", "more characters")
    assert numbers() == (96, 120)
    console.click("Show earlier cells")
    wait_for(lambda: numbers() == (71, 120), numbers)
    console.click("cell 1")
    wait_for(lambda: numbers() == (1, 75), numbers)
    console.click("Newest")
    wait_for(lambda: numbers()[1] == 120, numbers)
    assert len(console.texts(".cell")) <= 75
