"""nbclient runs the example notebooks through the gateway."""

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
