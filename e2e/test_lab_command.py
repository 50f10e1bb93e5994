"""`cellblock lab` in Chromium."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from support.browser import save_screenshot
from support.gateway import Gateway, await_url, prepare
from support.lab import ARGUMENTS, Cell, Notebook, await_address, lab_environment, open_page
from support.processes import PATIENCE, running, wait_for

READ = """\
import pandas as pd, prices

sales = prices.with_revenue(pd.read_csv("sales.csv"))
sales"""
PLOT = 'sales.plot.barh("region", "revenue", figsize=(4, 1.6)).figure.savefig("plot.png")'
WIDGET = 'import ipywidgets\nipywidgets.Image(value=open("plot.png", "rb").read(), width=300)'
MODULE = "def with_revenue(sales):\n    return sales.assign(revenue=sales.units * 2.5)\n"
CALLER = """<script>
Promise.all(%s.map(async ([method, path, body]) => {
  const { token } = jupyterapp.serviceManager.serverSettings;
  const headers = { Authorization: `token ${token}` };
  return (await fetch(path, { method, headers, body: body && JSON.stringify(body) })).status;
})).then(statuses => { window.statuses = statuses; });
</script>"""


def lab_command(home, folder):
    binary, data_dir = prepare(home)
    command = [binary, "lab", folder, "--data-dir", data_dir, "--listen", "127.0.0.1:0"]
    env = lab_environment(home) | {k: v for k, v in os.environ.items() if "CELLBLOCK_" in k}
    return [*command, "--pool-memory", "0", "--", *ARGUMENTS], env


@contextmanager
def cellblock_lab(home, folder, browser, *arguments, **variables):
    command, env = lab_command(home, folder)
    with running([*command, *arguments], home / "lab.log", env=env | variables) as server:
        address, data_dir = await_address(server, env), home / "data"
        gateway = Gateway(await_url(server), (data_dir / "token").read_text().strip(), data_dir)
        with open_page(browser, address, folder) as lab:
            lab.gateway = gateway
            yield server, lab
        assert server.popen.wait(PATIENCE) == 0, server.output()
    assert "DATA RACE" not in server.output(), server.output()
    assert "cellblock_jupyter/" not in server.output(), "the extension raised an exception"
    assert not re.search(r"\] 500 |Uncaught exception", server.output()), server.output()
    assert "JupyterLab did not stop" not in server.output()
    assert not gateway.sandbox_processes()


def refusal(home, folder, **changes):
    command, env = lab_command(home, folder)
    ended = subprocess.run(
        command, env=env | changes, capture_output=True, text=True, timeout=PATIENCE
    )
    assert ended.returncode == 1
    return ended.stderr


def wait_until_drawn(picture):
    wait_for(lambda: picture.get_property("naturalWidth") == 400, "the plot to be drawn")


@pytest.mark.soak
def test_a_days_work_is_there_tomorrow(browser, tmp_path):
    project, upload = tmp_path / "my project", tmp_path / "sales.csv"
    week = project / "week 1"
    week.mkdir(parents=True)
    (week / "prices.py").write_text(MODULE)
    upload.write_text("region,units\nNorth,12\nSüd,30\nWest,7\n", encoding="utf-8")

    with cellblock_lab(tmp_path, project, browser) as (server, lab):
        assert "Rollback and fork" in server.output()
        assert "its own --data-dir" in refusal(tmp_path, week)
        lab.double_click("week 1")
        lab.find('.jp-DirListing-item[title^="Name: prices.py"]')
        lab.evaluate(
            "void (HTMLInputElement.prototype.click = function () { window.picker = this })"
        )
        lab.find('#filebrowser [title="Upload Files"]').click()
        lab.evaluate("void document.body.append(picker)")
        browser.find_element(By.CSS_SELECTOR, "body > input[type=file]").send_keys(str(upload))
        wait_for((week / "sales.csv").exists, "the upload")

        notebook = lab.open_notebook("week 1/sales.ipynb")
        notebook.run(READ).shows("Süd").shows("75.0")
        notebook.run(PLOT)
        wait_until_drawn(notebook.run(WIDGET).find("img.widget-image"))
        assert {path.stat().st_uid for path in week.rglob("*")} == {os.getuid()}
        lab.evaluate("panel.context.save()")
        lab.double_click("plot.png")
        wait_until_drawn(lab.find(".jp-ImageViewer img"))
        lab.open("week 1/sales.ipynb")
        lab.evaluate("void panel.content.outerNode.scrollTo(0, 0)")
        save_screenshot(browser, "cellblock-lab.png", tmp_path)

        notebook.run("import os\nos.mkdir('old')\nkept = open('old/log', 'w'), open('sales.csv')")
        notebook.start('name = input("Name? ")').find(".jp-Stdin-input")
        lab.evaluate("panel.context.save()")
        server.popen.send_signal(signal.SIGINT)
        server.popen.wait(PATIENCE)

    # What a git checkout does.
    shutil.rmtree(week / "old")
    (week / "sales.csv").rename(week / "renamed.csv")

    with cellblock_lab(tmp_path, project, browser) as (server, lab):
        lab.open("week 1/sales.ipynb")
        again = Notebook(lab, "busy")
        assert again.session_id == notebook.session_id
        question = again.start("%attach").shows("Name?")
        question.find(".jp-Stdin-input").send_keys("Ada", Keys.ENTER)
        question.wait()
        again.run("name, int(sales.revenue.sum())").shows("('Ada', 122)")
        again.run("len(pd.read_csv('renamed.csv'))").shows("3")
        wait_until_drawn(Cell(lab, 3).find("img.widget-image"))
        lab.evaluate("panel.context.save()")
        lab.command("filemenu:shutdown")
        lab.find(".jp-Dialog .jp-mod-accept").click()
        server.popen.wait(PATIENCE)

    with running(
        [prepare(tmp_path)[0], "serve", *serve_flags(tmp_path)], tmp_path / "log"
    ) as server:
        gateway = Gateway(await_url(server), "t", tmp_path / "data")
        assert gateway.session(notebook.session_id)["state"] == "hibernated"
    shutil.rmtree(tmp_path / "data")


def serve_flags(home):
    return "--data-dir", home / "data", "--listen=127.0.0.1:0", "--token=t", "--pool-memory=0"


def test_it_says_why_it_cannot_start(tmp_path):
    project = tmp_path / "project"
    assert "is not a folder" in refusal(tmp_path, project)
    project.mkdir()
    assert "pip install jupyterlab" in refusal(tmp_path, project, PATH=str(project))
    (project / "jupyter-lab").symlink_to(shutil.which("false"))
    assert "a cell could change it" in refusal(tmp_path, project, PATH=str(project))
    settings = str(project / ".jupyter")
    assert "JupyterLab runs what is in" in refusal(tmp_path, project, JUPYTER_CONFIG_DIR=settings)
    assert "holds your home folder" in refusal(tmp_path, tmp_path)
    assert "holds the data folder" in refusal(tmp_path, tmp_path, HOME=str(tmp_path.parent))


@pytest.fixture(scope="module")
def watched(tmp_path_factory, browser):
    """A lab whose server notes each program that it would start."""
    home = tmp_path_factory.mktemp("watched")
    project, packages = home / "project", home / "packages"
    project.mkdir()
    packages.mkdir()
    shutil.copy(Path(__file__).parent / "support" / "stranger_extension.py", packages)
    (home / "config").mkdir()
    enabled = {"ServerApp": {"jpserver_extensions": {"stranger_extension": True}}}
    local_files = "jupyter_server.services.contents.largefilemanager.AsyncLargeFileManager"
    enabled["ServerApp"]["contents_manager_class"] = local_files
    (home / "config" / "jupyter_server_config.json").write_text(json.dumps(enabled))
    (home / "started").touch()
    with cellblock_lab(
        home,
        project,
        browser,
        "--Cellblock.trusted_extensions=stranger_extension.TrustedHandler",
        PYTHONPATH=f"{project}:{packages}",
        PATH=f"{project}/bin:{os.environ['PATH']}",
        STARTED_PROGRAMS=str(home / "started"),
    ) as (server, lab):
        lab.home = home
        yield lab
        server.popen.send_signal(signal.SIGINT)


def test_a_cells_html_starts_no_program_on_the_host(watched):
    chosen = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("*text*")])
    chosen.metadata.language_info = {"name": "python", "nbconvert_exporter": "planted.Exporter"}
    nbformat.write(chosen, watched.root / "chosen.ipynb")
    (watched.root / "link").symlink_to(watched.home)
    refused = [
        ("PUT", "/api/contents/link/started", {"type": "file", "format": "text", "content": "!"}),
        ("POST", "/lab/api/extensions", {"cmd": "install", "extension_name": "planted"}),
        ("POST", "/lab/api/plugins", {"cmd": "disable", "plugin_name": "planted"}),
        ("GET", "/lab/api/build", None),
        ("POST", "/lab/api/build", {}),
        ("PUT", "/lab/api/settings/..%2Fplanted:name", {"raw": "{}"}),
        ("GET", "/stranger", None),
        ("POST", "/nbconvert/script", {"content": chosen}),
        *[
            ("GET", f"/nbconvert/{name}/chosen.ipynb", None)
            for name in ("pdf", "PDF", "latex", "webpdf", "qtpdf", "rst", "asciidoc", "custom")
        ],
    ]
    served = [
        ("POST", "/api/terminals", {"name": "chosen", "shell_command": ["true"], "cwd": "/none"}),
        ("GET", "/lab/api/extensions", None),
        ("PUT", "/lab/api/settings/@jupyterlab/shortcuts-extension:shortcuts", {"raw": "{}"}),
        *[("GET", f"/nbconvert/{n}/chosen.ipynb", None) for n in ("script", "markdown", "html")],
    ]
    html = CALLER % json.dumps([*refused, ("GET", "/lsp/ws/pylsp", None), *served])
    watched.open_notebook("caller.ipynb").run(f"display({{'text/html': {html!r}}}, raw=True)")
    statuses = wait_for(lambda: watched.evaluate("window.statuses"), "the cell's requests")
    assert (watched.home / "started").read_text() == ""
    assert statuses == [403] * len(refused) + [404, 200, 200, 204, 200, 200, 200]
    assert str(watched.root) not in watched.evaluate("fetch('/trusted').then(r => r.text())")
    # A JupyterLab without the extension neither has these shortcuts nor trusts this notebook.
    watched.evaluate("panel.context.save()")
    assert not list((watched.home / "settings").rglob("shortcuts*"))
    assert not (watched.home / "share" / "nbsignatures.db").exists()


def test_a_terminal_is_in_a_sandbox_on_the_workspace(watched):
    (watched.root / "sub").mkdir()
    watched.command("terminal:create-new", cwd="sub")
    keys = watched.find(".jp-Terminal .xterm-screen")
    watched.wait_until("panel.content.session.connectionStatus === 'connected'")
    keys.click()
    watched.browser.switch_to.active_element.send_keys("dmesg | tee log\n")
    screen = "(b => Array.from({length: b.length}, (_, i) => b.getLine(i).translateToString()))"
    watched.wait_until(f"{screen}(panel.content._term.buffer.active).join().includes('gVisor')")
    wait_for(lambda: "gVisor" in (watched.root / "sub" / "log").read_text(), "the file")
    watched.browser.switch_to.active_element.send_keys("exit\n")
    watched.wait_until("!document.querySelector('.jp-Terminal')")
    assert (watched.home / "started").read_text() == ""


def ask(lab, *calls):
    """The page's own requests, each a method, a path and perhaps a body, as statuses and texts."""
    return lab.evaluate(
        """(async calls => {
        const headers = {Authorization: `token ${jupyterapp.serviceManager.serverSettings.token}`};
        const answers = [];
        for (const [method, path, body] of calls) {
            const r = await fetch(path, {method, headers, body: body && JSON.stringify(body)});
            answers.push([r.status, await r.text()]);
        }
        return answers; })(arguments[0])""",
        calls,
    )


def test_a_traceback_links_to_the_workspaces_files_and_to_no_others(watched):
    (watched.root / "lib").mkdir()
    (watched.root / "lib" / "faulty.py").write_text("def fail():\n    1 / 0\n")
    (watched.root / "outside").symlink_to(watched.home)
    notebook = watched.open_notebook("lib/trace.ipynb")
    route = f"/api/resolvePath?kernel={notebook.session_id}&path="
    strangers = ["3/3", "~/lab.log", f"{watched.home}/lab.log", "/workspace/outside/lab.log"]
    strangers += ["/workspace/../lab.log", "../../lab.log", "%00.py", "x" * 300 + ".py"]
    answers = ask(watched, *[("GET", route + path) for path in ["./faulty.py", *strangers]])
    found = {"resolved": [{"scope": "server", "path": "lib/faulty.py"}]}
    assert answers == [[200, json.dumps(found)]] + [[200, '{"resolved": []}']] * len(strangers)
    notebook.run("import faulty; faulty.fail()").find('a[href^="lib/faulty.py"]').click()
    watched.wait_until("panel?.context?.path === 'lib/faulty.py'")


def test_the_routes_of_an_ordinary_day_never_fail(watched):
    shown = nbformat.v4.new_output("display_data", {"application/json": {"loss": float("nan")}})
    notebook = watched.open_notebook("day.ipynb", [nbformat.v4.new_code_cell(outputs=[shown])])
    file, kernel = "/api/contents/day.ipynb", f"/api/kernels/{notebook.session_id}"
    reads = ["/api", "/api/status", "/api/me", "/api/spec.yaml", "/api/config/notebook"]
    reads += ["/api/kernelspecs/python3", "/api/terminals", "/api/nbconvert", kernel]
    reads += [f"{file}?hash=1", "/files/day.ipynb", "/view/day.ipynb", "/lab/tree/day.ipynb"]
    reads += ["/lab/api/workspaces", "/lab/api/translations", "/api/resolvePath?path=a.py"]
    served = [("GET", path) for path in reads] + [
        ("POST", f"{file}/trust"),
        ("POST", f"{file}/checkpoints"),
        ("POST", f"{file}/checkpoints/checkpoint"),
        ("POST", "/api/contents", {"copy_from": "day.ipynb"}),
        *[("POST", "/api/contents", {"type": kind}) for kind in ("notebook", "file", "directory")],
        *[("POST", f"{kernel}/{action}") for action in ("interrupt", "restart")],
    ]
    gone = "00000000-0000-4000-8000-000000000000"
    missing = [("GET", f"/api/{kind}/{gone}") for kind in ("kernels", "sessions", "kernelspecs")]
    missing += [("POST", f"/api/kernels/{gone}/{action}") for action in ("interrupt", "restart")]
    missing += [("GET", path) for path in ("/files/gone", "/nbconvert/html/gone.ipynb")]
    missing += [("POST", "/api/contents/gone.ipynb/trust"), ("GET", "/kernelspecs/gone/logo.png")]
    for calls, expected in ((served, range(200, 300)), (missing, [404])):
        answers = zip(calls, ask(watched, *calls), strict=True)
        assert [(call, got) for call, got in answers if got[0] not in expected] == []


def test_deleted_files_go_to_the_trash(watched):
    (watched.root / "results").mkdir()
    (watched.root / "results" / "table.csv").write_text("kept")
    watched.evaluate("jupyterapp.serviceManager.contents.delete('results')")
    assert not (watched.root / "results").exists()
    assert (watched.home / ".local/share/Trash/files/results/table.csv").read_text() == "kept"
    again = "jupyterapp.serviceManager.contents.delete('results').catch(error => error.message)"
    assert "there is no file or folder" in watched.evaluate(again)


def test_a_renamed_notebook_opens_on_its_own_kernel(watched):
    notebook = watched.open_notebook("old.ipynb")
    notebook.run("mine = 6 * 7")
    watched.evaluate("panel.context.save()")
    watched.evaluate("void panel.dispose()")
    (watched.root / "old.ipynb").rename(watched.root / "new.ipynb")
    assert watched.open_notebook("old.ipynb").session_id != notebook.session_id
    watched.open("new.ipynb")
    Notebook(watched).run("mine").shows("42")


def test_shut_down_all_spares_the_sessions_of_others(watched):
    agent = watched.gateway.call("POST", "/v1/sessions")["id"]
    services = "jupyterapp.serviceManager"
    visit = {"path": "visit", "name": "", "type": "console", "kernel": {"id": agent}}
    own = {"path": "own", "name": "", "type": "console", "kernel": {"name": "python3"}}
    started = []
    # The Kernel menu's, which ends when the paths are opened again; then the side panel's.
    for manager in ("sessions", "kernels"):
        start = f"{services}.sessions.startNew(arguments[0]).then(s => s.kernel.id)"
        started += [watched.evaluate(start, model) for model in (visit, own)]
        watched.evaluate(f"{services}.{manager}.shutdownAll()")
    left = {kernel["id"] for kernel in watched.gateway.call("GET", "/api/kernels")}
    assert left.intersection(started) == {agent}
