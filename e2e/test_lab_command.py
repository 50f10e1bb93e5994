"""`cellblock lab` in Chromium."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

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


def lab_command(home, folder):
    binary, data_dir = prepare(home)
    command = [binary, "lab", folder, "--data-dir", data_dir, "--listen", "127.0.0.1:0"]
    env = lab_environment(home) | {k: v for k, v in os.environ.items() if "CELLBLOCK_" in k}
    return [*command, "--pool-memory", "0", "--", *ARGUMENTS], env


@contextmanager
def cellblock_lab(home, folder, browser):
    command, env = lab_command(home, folder)
    with running(command, home / "lab.log", env=env) as server:
        address, data_dir = await_address(server, env), home / "data"
        gateway = Gateway(await_url(server), (data_dir / "token").read_text().strip(), data_dir)
        with open_page(browser, address, folder) as lab:
            yield server, lab
        assert server.popen.wait(PATIENCE) == 0, server.output()
    assert "DATA RACE" not in server.output(), server.output()
    assert "cellblock_jupyter/" not in server.output(), "the extension raised an exception"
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
    assert "holds your home folder" in refusal(tmp_path, tmp_path)
    assert "holds the data folder" in refusal(tmp_path, tmp_path, HOME=str(tmp_path.parent))
