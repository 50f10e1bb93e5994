"""nbclient runs notebooks through the gateway, and is the measure of the gateway's own runs."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import nbclient
import nbformat
import pytest
from support import adapter
from support.processes import PATIENCE

EXAMPLES = Path(__file__).parents[1] / "notebooks" / "examples"
# What each example's outputs must hold. A new example needs an entry.
EXPECTED = {
    "analysis.ipynb": ["<table", "image/png", "Best region: North"],
    "checkpoints.ipynb": ["Rolled back to checkpoint 'loaded'.", "3 columns, file exists: True"],
    "sandbox.ipynb": ["gVisor", "uid=1000", "cannot touch", "['lo']"],
    "widgets.ipynb": ["application/vnd.jupyter.widget-view+json", "Step 5 of 5", "1,628.89"],
}


def execute(gateway, notebook):
    adapter.use_gateway(gateway)
    return nbclient.NotebookClient(
        notebook,
        kernel_manager_class=adapter.KernelManager,
        timeout=PATIENCE,
        iopub_timeout=PATIENCE,
        raise_on_iopub_timeout=True,
    ).execute()


@pytest.mark.parametrize("name", sorted({*EXPECTED, *(p.name for p in EXAMPLES.glob("*.ipynb"))}))
def test_example(gateway, name):
    notebook = execute(gateway, nbformat.read(EXAMPLES / name, as_version=4))
    nbformat.validate(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    shown = "\n".join(
        output.get("text", "") + "".join(f"{k} {v}" for k, v in output.get("data", {}).items())
        for output in outputs
    )
    assert [text for text in EXPECTED[name] if text not in shown] == []


def test_a_failing_cell_stops_the_notebook_and_its_session(gateway):
    before = gateway.call("GET", "/api/kernels")
    cells = [nbformat.v4.new_code_cell(code) for code in ("1 / 0", "print('unreached')")]
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="ZeroDivisionError"):
        execute(gateway, nbformat.v4.new_notebook(cells=cells))
    assert cells[1].outputs == []
    assert len(gateway.call("GET", "/api/kernels")) == len(before)


WIDGET_CELLS = [
    "import ipywidgets as w, tqdm.notebook\nfrom IPython.display import *",
    "for _ in tqdm.notebook.trange(3, bar_format='{bar}{n}/{total}'): pass",
    "print('total: 12')\nwith w.Output(): clear_output()",
    "out = w.Output(); display(out)\nwith out: print('a'); display(HTML('<b>b</b>')); 1 / 0",
    "with out: print('c')",
    "out.append_stderr('d'); len(out.outputs)",
    "slider, box = w.IntSlider(), w.IntText(); w.jslink((slider, 'value'), (box, 'value'))\nbox",
    "@w.interact(n=3)\ndef square(n): print(n * n)",
    "handle = display('early', display_id=True); slider.value = 7",
    "handle.update('late'); print('gone'); clear_output(wait=True); print('kept')",
]


def comparable(notebook):
    """A notebook without what differs from run to run, or is stale in nbclient's."""
    text = nbformat.writes(notebook)
    models = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"].state
    for model_id, model in models.items():
        text = text.replace(model_id, model.model_name)
    whole = json.loads(text, object_hook=without_a_widgets_text)
    for cell in whole["cells"]:
        cell["metadata"]["execution"] = sorted(cell["metadata"]["execution"])
    states = [json.dumps(model, sort_keys=True) for model in models.values()]
    states = sorted(re.sub("[0-9a-f]{32}", "ID", state) for state in states)
    return whole["cells"], whole["metadata"]["language_info"], states


def without_a_widgets_text(bundle):
    if "application/vnd.jupyter.widget-view+json" in bundle:
        del bundle["text/plain"]
    return bundle


def test_a_run_saves_what_nbclient_does(gateway):
    source = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in WIDGET_CELLS])
    source.metadata.widgets = {"stale": True}
    began = datetime.now(UTC)
    ours = gateway.call("POST", "/v1/notebooks/run", source)["notebook"]
    ours = nbformat.reads(json.dumps(ours), as_version=4)
    nbformat.validate(ours)
    times = [
        datetime.fromisoformat(cell.metadata.execution[name])
        for cell in ours.cells
        for name in ("iopub.execute_input", "shell.execute_reply")
    ]
    assert [began, *times] == sorted([began, *times])
    assert ours.cells[1].outputs[0].data["text/plain"] == "|██████████|3/3"
    for mine, theirs in zip(comparable(ours), comparable(execute(gateway, source)), strict=True):
        assert mine == theirs


def test_a_run_saves_the_last_of_a_widgets_buffers(gateway):
    """nbclient is no measure here, since its connection to a gateway carries no buffers."""
    cell = nbformat.v4.new_code_cell("from ipywidgets import *\nImage(value=b'old').value = b'new'")
    run = gateway.call("POST", "/v1/notebooks/run", nbformat.v4.new_notebook(cells=[cell]))
    (saved,) = run["notebook"]["metadata"]["widgets"].values()
    buffers = [model["buffers"] for model in saved["state"].values() if "buffers" in model]
    assert buffers == [[{"data": "bmV3", "encoding": "base64", "path": ["value"]}]]
