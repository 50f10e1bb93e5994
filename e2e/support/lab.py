"""JupyterLab on a gateway, and its page in a browser."""

import json
import os
import re
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path

import nbformat
import requests
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from support.processes import PATIENCE, running, wait_for

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Every cell stays in the page, in view or not.
    "notebook-extension/tracker": {"windowingMode": "none"},
}
ARGUMENTS = [
    *("--expose-app-in-browser", "--no-browser", "--ip=127.0.0.1", "--port=0"),
    "--LabApp.extension_manager=readonly",  # the default one asks PyPI
]
EXTENSION = Path(__file__).parents[2] / "jupyter"


def lab_environment(folder):
    """Variables that keep a JupyterLab's settings in folder."""
    for plugin, settings in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    # Lab logs its whole environment, and a failing test may print that log.
    return {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "share"),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
        "JUPYTER_TOKEN": secrets.token_hex(16),
    }


def await_address(server, env):
    address = server.wait_for(
        lambda: re.search(r"http://127\.0\.0\.1:[1-9]\d*/lab\b", server.output()),
        "JupyterLab to listen",
    )
    server.wait_for(lambda: answers(address[0]), "JupyterLab to answer")  # it prints that first
    return f"{address[0]}?token={env['JUPYTER_TOKEN']}"


def answers(url):
    try:
        return requests.head(url, timeout=PATIENCE) is not None
    except requests.ConnectionError:
        return False


@contextmanager
def start_lab(folder, gateway, workspace=None):
    """Yield the address of a stock JupyterLab whose files are in folder/notebooks.

    Given a workspace, it has the extension.
    """
    (folder / "notebooks").mkdir()
    env = lab_environment(folder)
    command = [sys.executable, "-m", "jupyterlab", "--allow-root", *ARGUMENTS]
    command += [f"--gateway-url={gateway.url}", f"--GatewayClient.auth_token={gateway.token}"]
    if workspace:
        env |= {"PYTHONPATH": str(EXTENSION), "KERNEL_WORKSPACE": workspace}
        command.append("--ServerApp.jpserver_extensions=cellblock_jupyter=True")
    with running(command, folder / "lab.log", env=env, cwd=folder / "notebooks") as server:
        yield await_address(server, env)


@contextmanager
def open_page(browser, address, root):
    """Yield a Lab page in a tab of its own."""
    before = browser.current_window_handle
    browser.switch_to.new_window("tab")
    # Lab knows its current document by focus events, which a headless tab would not get.
    browser.execute_cdp_cmd("Emulation.setFocusEmulationEnabled", {"enabled": True})
    lab = Lab(browser, root)
    try:
        browser.get(address)
        lab.wait_until("window.jupyterapp && document.querySelector('.jp-MainAreaWidget')")
        lab.wait_until("!document.querySelector('#jupyterlab-splash')")
        yield lab
    finally:
        lab.focus()
        browser.close()
        browser.switch_to.window(before)


@contextmanager
def open_lab(folder, gateway, browser):
    with (
        start_lab(folder, gateway) as address,
        open_page(browser, address, folder / "notebooks") as lab,
    ):
        yield lab


class Lab:
    def __init__(self, browser, root):
        self.browser, self.root, self.tab = browser, root, browser.current_window_handle

    def focus(self):
        self.browser.switch_to.window(self.tab)

    def evaluate(self, expression, *args):
        """The value of a JavaScript expression, in which `panel` is the current document."""
        prelude = "const panel = window.jupyterapp?.shell.currentWidget;"
        return self.browser.execute_script(f"{prelude} return {expression}", *args)

    def wait_until(self, expression):
        wait_for(lambda: self.evaluate(f"Boolean({expression})"), expression)

    def command(self, name, **args):
        """Start one of Lab's commands, as its menus do."""
        self.evaluate("void jupyterapp.commands.execute(arguments[0], arguments[1])", name, args)

    def find(self, selector, within=None):
        """Wait for a visible element."""
        scope = within or self.browser

        def visible():
            elements = scope.find_elements(By.CSS_SELECTOR, selector)
            return next((element for element in elements if element.is_displayed()), None)

        return wait_for(visible, lambda: f"{selector} in:\n{self.evaluate('panel.node.innerText')}")

    def open_notebook(self, name, cells=()):
        """Make a notebook of nbformat cells, or an empty one, and open it."""
        kernelspec = {"name": "python3", "display_name": "Python 3"}
        content = nbformat.v4.new_notebook(cells=list(cells), metadata={"kernelspec": kernelspec})
        nbformat.write(content, self.root / name)
        self.open(name)
        return Notebook(self)

    def open(self, path):
        self.command("docmanager:open", path=path)
        self.wait_until(f"panel?.context?.path === {json.dumps(path)} && panel.context.isReady")

    def double_click(self, name):
        """Open what the file browser lists under a name."""
        self.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
        item = self.find(f'.jp-DirListing-item[title^="Name: {name}"]')
        ActionChains(self.browser).double_click(item).perform()

    def close_all(self):
        self.evaluate("void [...jupyterapp.shell.widgets('main')].forEach(w => w.dispose())")
        self.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


class Notebook:
    """The notebook that is current in a Lab."""

    def __init__(self, lab, status="idle"):
        self.lab = lab
        lab.wait_until(f"panel?.sessionContext?.kernelDisplayStatus === '{status}'")
        self.session_id = lab.evaluate("panel.sessionContext.session.kernel.id")

    def wait_until_idle(self):
        self.lab.wait_until("panel?.sessionContext?.kernelDisplayStatus === 'idle'")

    def start(self, code):
        """Put code in a new last cell, and start it."""
        index = self.lab.evaluate("panel.content.widgets.length")
        self.lab.evaluate(
            "void panel.model.sharedModel.addCell({cell_type: 'code', source: arguments[0],"
            " metadata: {trusted: true}})",
            code,
        )
        return self.start_cell(index)

    def start_cell(self, index):
        self.lab.evaluate(
            """void (panel.content.activeCellIndex = arguments[0], panel.content.deselectAll(),
            (cell => {
                cell.hasEnded = false;
                jupyterapp.commands.execute('notebook:run-cell')
                    .finally(() => { cell.hasEnded = true; });
            })(panel.content.activeCell))""",
            index,
        )
        return Cell(self.lab, index)

    def run(self, code):
        return self.start(code).wait()

    def restart(self):
        self.lab.evaluate(
            """void (panel.hasRestarted = false,
            jupyterapp.commands.execute('notebook:restart-kernel')
                .then(() => { panel.hasRestarted = true; }))"""
        )
        self.lab.find(".jp-Dialog .jp-mod-accept").click()
        self.lab.wait_until("panel.hasRestarted")
        self.wait_until_idle()


class Cell:
    def __init__(self, lab, index):
        self.lab, self.widget = lab, f"panel.content.widgets[{index}]"

    def wait(self):
        self.lab.wait_until(f"{self.widget}.hasEnded")
        return self

    def text(self):
        """The text of the cell's outputs, as the page shows it."""
        outputs = f"{self.widget}.node.querySelectorAll('.jp-OutputArea-output')"
        return self.lab.evaluate(f"[...{outputs}].map(o => o.innerText.trim()).join('\\n')")

    def shows(self, text):
        """Wait for text among the outputs, which Lab draws some time after they arrive."""
        wait_for(lambda: text in self.text(), lambda: f"{text!r} in {self.text()!r}")
        return self

    def find(self, selector):
        return self.lab.find(selector, self.lab.evaluate(f"{self.widget}.node"))
