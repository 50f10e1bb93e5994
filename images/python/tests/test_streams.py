"""What cells do to their streams, on ipykernel 7. e2e/python runs the same cells in a sandbox."""

import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

from cellblock_kernel.children import own_environment
from cellblock_kernel.textfile import Buffer
from ipykernel.zmqshell import ZMQInteractiveShell
from test_tuning import kernel  # noqa: F401

CELLS = json.loads(Path(__file__).with_name("streams.json").read_text())


def test_cells(kernel):  # noqa: F811
    for cell in CELLS:
        result = kernel.finish(kernel.start(cell["code"]))
        seen = dict.fromkeys(("stdout", "stderr", "result", "displayed", "error"), "")
        wanted = {key: cell.get(key, "") for key in seen}
        for message in result.outputs:
            content = message["content"]
            if message["msg_type"] == "stream":
                seen[content["name"]] += content["text"].replace("\r", "")
            elif message["msg_type"] == "error":
                seen["error"] += content["ename"]
            else:
                key = "result" if message["msg_type"] == "execute_result" else "displayed"
                seen[key] += content["data"]["text/plain"]
        if "ends" in cell:
            seen["stdout"], wanted["stdout"] = seen["stdout"][-len(cell["ends"]) :], cell["ends"]
        assert seen == wanted, cell["name"]


def test_ipythons_history_keeps_only_the_start_of_what_a_cell_prints(kernel):  # noqa: F811
    for code, lines in ("for _ in range(5000): print('line')", 5000), ("print('line')", 1):
        result = kernel.finish(kernel.start(f"{code}\nprint('x' * 100_000)"))
        assert result.text == "line\n" * lines + "x" * 100_000 + "\n"
        record = f"get_ipython().history_manager.outputs[{result.content['execution_count']}]"
        kept = kernel.finish(kernel.start(f"print(*{record}[0].bundle['stream'], sep='')")).text
        assert kept.startswith("line\n")
        assert len(kept) < 5000


def test_bytes_give_the_same_text_however_they_are_cut():
    rng = random.Random(12)
    for _ in range(300):
        data = b"".join(rng.choices([c.encode() for c in "aé€😀"] + [b"\xff", b"\xe2"], k=12))
        texts = []
        buffer, at = Buffer(SimpleNamespace(name="stdout", write=texts.append)), 0
        while at < len(data):
            at += buffer.write(data[at : at + rng.randrange(1, 5)])
        buffer.finish()
        assert "".join(texts) == data.decode(errors="replace")


def test_a_new_shell_forces_no_colour_and_leaves_the_users_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {"FORCE_COLOR": "3", "TERM": "vt100"})
    with own_environment():
        ZMQInteractiveShell.init_environment(None)
    wanted = {"FORCE_COLOR": "3", "TERM": "vt100", "CLICOLOR_FORCE": None, "PAGER": "cat"}
    assert {name: os.environ.get(name) for name in wanted} == wanted
