"""JupyterLab with the extension, and none of the gateway's files on its own disk."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
import requests
from selenium.webdriver.support.select import Select
from support.lab import Cell, Notebook, open_page, start_lab
from support.processes import PATIENCE, program, wait_for

SLOW = """\
import os, time
print("begun")
while not os.path.exists("{0}"): time.sleep(0.05)
print("after", "{0}")"""


def save(gateway, name, **model):
    model = {"format": "text", "content": ""} | model
    gateway.call("PUT", f"/api/contents/{name}?workspace=remote", model)


def new_notebook(lab, name):
    content = {"cells": [], "nbformat": 4, "nbformat_minor": 5}
    content["metadata"] = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    model = {"type": "notebook", "format": "json", "content": content}
    lab.evaluate("jupyterapp.serviceManager.contents.save(...arguments)", name, model)
    lab.open(name)
    return Notebook(lab)


def change_kernel(lab, choice):
    lab.evaluate("jupyterapp.serviceManager.kernels.refreshRunning()")
    lab.command("notebook:change-kernel")
    Select(lab.find(".jp-Dialog select")).select_by_value(json.dumps(choice, separators=",:"))
    lab.find(".jp-Dialog .jp-mod-accept").click()


@pytest.fixture(scope="module")
def remote(tmp_path_factory, gateway, browser):
    gateway.call("POST", "/v1/workspaces", {"name": "remote"})
    folder = tmp_path_factory.mktemp("remote")
    with (
        start_lab(folder, gateway, "remote") as address,
        open_page(browser, address, folder / "notebooks") as lab,
    ):
        lab.address = address
        yield lab
    assert not list(lab.root.iterdir())


def test_the_file_browser_shows_the_gateways_workspace(remote, gateway):
    save(gateway, "notes.txt", content="from the gateway")
    remote.double_click("notes.txt")
    remote.wait_until("panel?.node.innerText.includes('from the gateway')")
    notebook = new_notebook(remote, "files.ipynb")
    notebook.run("open('large.bin', 'wb').write(bytes(range(256)) * 40_000)")
    download = requests.get(remote.address.replace("/lab?", "/files/large.bin?"), timeout=PATIENCE)
    assert download.content == bytes(range(256)) * 40_000

    notebook.run("display({'text/plain': 'arrived', 'x/y': 'x' * (11 << 20)}, raw=True)")
    assert Cell(remote, 2).shows("arrived").text() == "arrived"
    remote.close_all()
    listed = requests.get(remote.address.replace("/lab?", "/api/kernels?"), timeout=PATIENCE)
    assert notebook.session_id not in listed.text
    remote.open("files.ipynb")
    assert Notebook(remote).session_id != notebook.session_id
    assert notebook.session_id not in [k["id"] for k in gateway.call("GET", "/api/kernels")]
    remote.close_all()


def test_a_download_fails_if_its_file_changes_midway(remote, gateway):
    agent = gateway.call("POST", "/v1/sessions", {"workspace": "remote"})["id"]

    def write(letter):
        code = f"open('changing.bin', 'wb').write(b'{letter}' * (64 << 20))"
        gateway.call("POST", f"/v1/sessions/{agent}/execute", {"code": code})

    write("a")
    address = remote.address.replace("/lab?", "/files/changing.bin?")
    with requests.get(address, stream=True, timeout=PATIENCE) as download:
        write("b")  # The sockets hold far less than the file, so most of it is yet to be read.
        assert download.status_code == 200
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            list(download.iter_content(1 << 20))
    gateway.call("DELETE", f"/v1/sessions/{agent}")


def test_an_agents_session_opens_from_the_picker_and_outlives_the_visit(remote, gateway):
    agent = gateway.call("POST", "/v1/sessions")["id"]
    gateway.call("POST", f"/v1/sessions/{agent}/execute", {"code": "finding = 6 * 7"})
    notebook = new_notebook(remote, "visit.ipynb")
    change_kernel(remote, {"id": agent})
    remote.wait_until(f"panel.sessionContext.session?.kernel?.id === '{agent}'")
    notebook.wait_until_idle()
    notebook.run("finding").shows("42")
    change_kernel(remote, {"name": "python3"})
    remote.wait_until(f"panel.sessionContext.session?.kernel?.id !== '{agent}'")
    notebook.wait_until_idle()
    remote.close_all()
    gateway.call("DELETE", f"/v1/sessions/{agent}")  # so it was still there


def test_output_missed_while_closed_comes_back(remote, gateway):
    notebook = new_notebook(remote, "long.ipynb")
    notebook.run("print('cleared')")
    remote.evaluate("jupyterapp.commands.execute('notebook:clear-cell-output')")
    notebook.start(SLOW.format("first")).shows("begun")
    notebook.start(SLOW.format("second"))
    remote.evaluate("panel.context.save()")
    remote.evaluate("void panel.dispose()")

    def executions():
        return gateway.call("GET", f"/v1/sessions/{notebook.session_id}/history")["executions"]

    save(gateway, "first")
    wait_for(lambda: "second" in executions()[-1]["code"], "the next cell to start")
    remote.open("long.ipynb")
    Cell(remote, 2).shows("begun\nafter first")
    Cell(remote, 3).shows("Run %attach")
    assert Cell(remote, 1).text() == ""

    follower = Notebook(remote, "busy").start("%attach").shows("begun")
    save(gateway, "second")
    follower.wait().shows("begun\nafter second")
    # This save is later than the cell's end, and still lacks its output.
    remote.evaluate("panel.context.save()")
    remote.evaluate("void panel.dispose()")
    remote.open("long.ipynb")
    assert "%attach" not in Cell(remote, 3).shows("begun\nafter second").text()
    Notebook(remote)
    remote.close_all()


def test_output_from_the_history_is_not_trusted(remote, gateway):
    notebook = new_notebook(remote, "trust.ipynb")
    html = "<b>recovered</b><script>window.hasRun = true</script>"
    show = f"\ndisplay({{'text/html': {html!r}}}, raw=True)"
    notebook.start(SLOW.format("shown") + show).shows("begun")
    remote.evaluate("panel.context.save()")
    remote.evaluate("void panel.dispose()")
    save(gateway, "shown")
    wait_for(lambda: gateway.session(notebook.session_id)["state"] == "idle", "the cell to end")
    remote.open("trust.ipynb")
    Cell(remote, 1).shows("recovered")
    assert not remote.evaluate("window.hasRun")
    Notebook(remote)
    remote.close_all()


def test_only_what_a_page_never_got_counts_as_missed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "jupyter")
    from cellblock_jupyter.missed import missed, parse_time

    def at(minute):
        return f"2026-01-02T03:{minute:02}:00Z"

    spans = [(0, 1), (2, 10), (10, 11), (20, 21), (21, 22), (25, 40), (26, 27)]
    executions = [
        {"number": number, "status": "ok", "started": at(start), "finished": at(end)}
        for number, (start, end) in enumerate(spans, 1)
    ]
    found = missed(executions, saved=parse_time(at(30)), first_missed=2)
    assert [execution["number"] for execution in found] == [2, 3, 6]


def test_missed_output_includes_what_a_widget_captured(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "jupyter")
    from cellblock_jupyter.missed import in_cell

    plot = {"output_type": "display_data", "data": {"image/png": "UE5H"}, "metadata": {}}
    text = {"output_type": "stream", "name": "stdout", "text": "a"}
    widget = {"output_type": "display_data", "widget": "w", "parts": [plot, text]}
    assert in_cell([text, widget, widget | {"aside": True}]) == [text, plot, text]


def test_stopping_the_server_puts_its_kernels_to_sleep(gateway, tmp_path):
    with start_lab(tmp_path, gateway, "default") as address:

        def call(method, path, body=None):
            url = address.replace("/lab?", f"/api/sessions{path}?")
            return requests.request(method, url, json=body, timeout=PATIENCE)

        kept, ended = (call("POST", "", {"path": p, "type": "notebook"}).json() for p in "ab")
        assert call("DELETE", f"/{ended['id']}").ok
    assert ended["kernel"]["id"] not in [k["id"] for k in gateway.call("GET", "/api/kernels")]
    kernel = kept["kernel"]["id"]
    wait_for(lambda: gateway.session(kernel)["state"] == "hibernated", "the session to sleep")
    gateway.call("DELETE", f"/v1/sessions/{kernel}")


def test_jupyterlab_services_needs_no_other_server(gateway):
    gateway.call("POST", "/v1/workspaces", {"name": "services"})
    script = Path(__file__).parent / "node" / "services.js"
    ended = subprocess.run(
        [program("node"), script, gateway.url, gateway.token, "services"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    saved = gateway.call("GET", "/api/contents/data/out.bin?workspace=services")
    assert base64.b64decode(saved["content"]) == b"\xffa,b"


def test_a_kernel_that_was_shut_down_ends_by_itself(remote, gateway):
    def call(method, path, body=None):
        url = remote.address.replace("/lab?", f"/api/sessions{path}?")
        return requests.request(method, url, json=body, timeout=PATIENCE)

    session = call("POST", "", {"path": "ended", "type": "notebook"}).json()
    assert call("DELETE", f"/{session['id']}").ok
    wait_for(
        lambda: session["kernel"]["id"] not in str(gateway.call("GET", "/api/kernels")),
        "the session to be deleted",
    )
