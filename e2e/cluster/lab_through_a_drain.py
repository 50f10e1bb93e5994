"""Stock JupyterLab on a cluster. The Go test beside it starts that, and runs this file."""

import os

from support.gateway import Gateway
from support.lab import open_lab


def test_variables_and_a_running_cell_outlive_two_drains(tmp_path, browser):
    nodes = [Gateway(url, os.environ["TOKEN"], None) for url in os.environ["NODES"].split()]
    by_name = {node.call("GET", "/v1/nodes")["nodes"][0]["name"]: node for node in nodes}
    with open_lab(tmp_path, nodes[0], browser) as lab:
        notebook = lab.open_notebook("moving.ipynb")

        def drain_owner():
            before = nodes[0].session(notebook.session_id)["node"]
            by_name[before].call("POST", "/v1/node/drain")
            assert nodes[0].session(notebook.session_id)["node"] != before

        notebook.run("import pandas as pd, os, time\ntable = pd.DataFrame({'a': [20, 22]})")
        drain_owner()
        notebook.run("int(table.a.sum())").shows("42")

        waiting = "print('before')\nwhile not os.path.exists('go'): time.sleep(.1)\nprint('after')"
        running = notebook.start(waiting).shows("before")
        queued = notebook.start("len(table) * 1000")
        drain_owner()
        nodes[0].call("PUT", f"/v1/sessions/{notebook.session_id}/files?path=go")
        assert running.wait().shows("after").text().split() == ["before", "after"]
        queued.wait().shows("2000")
