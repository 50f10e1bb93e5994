"""Upload a CSV, get a table and a plot, and undo a failed cell, with the standard library alone.

Usage: CELLBLOCK_TOKEN=... python3 analyse.py
"""

import base64
import json
import os
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

URL = os.environ.get("CELLBLOCK_URL", "http://127.0.0.1:8890").rstrip("/")
HEADERS = {"Authorization": f"token {os.environ['CELLBLOCK_TOKEN']}"}


def call(method: str, path: str, body: dict[str, Any] | bytes | None = None) -> Any:
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    with urlopen(Request(URL + path, data, HEADERS, method=method)) as response:
        return json.loads(response.read() or "null")


session = "/v1/sessions/" + call("POST", "/v1/sessions", {"lifetime": 600})["id"]


def run(code: str, **options: Any) -> Any:
    return call("POST", f"{session}/execute", {"code": code, **options})


try:
    call("PUT", f"{session}/files?path=sales.csv", b"region,units\nnorth,3\nsouth,5\nnorth,4\n")
    run("import pandas as pd; sales = pd.read_csv('sales.csv')")

    totals = run("sales.groupby('region', as_index=False).sum()")
    print(totals["outputs"][0]["data"]["application/vnd.cellblock.table+json"]["rows"])

    plot = run("sales.plot.bar(x='region');")
    Path("sales.png").write_bytes(base64.b64decode(plot["outputs"][-1]["data"]["image/png"]))

    failed = run("sales = None; 1 / 0", atomic=True)
    print(failed["error"]["name"], failed["state"], run("len(sales)")["result"])
finally:
    call("DELETE", session)
