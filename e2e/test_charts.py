"""The default image's interactive charts, in a JupyterLab that has no extension for them."""

import pytest

pytestmark = pytest.mark.soak

DATA = "import pandas as pd; df = pd.DataFrame({'fruit': ['fig', 'plum'], 'n': [1, 2]})"


def test_charts_are_drawn_with_nothing_from_the_internet(lab):
    notebook = lab.open_notebook("charts.ipynb")
    notebook.run(DATA)
    for _ in range(2):  # only the first brings plotly.js
        bars = notebook.run("import plotly.express as px; px.bar(df, x='fruit', y='n')")
        assert bars.find(".js-plotly-plot .xtick").text == "fig"
    notebook.run("import altair; altair.Chart(df).mark_bar().encode(x='fruit', y='n')").find(
        ".vega-embed canvas, .vega-embed svg.marks"
    )
    fetched = lab.evaluate("performance.getEntriesByType('resource').map(r => r.name)")
    assert [url for url in fetched if not url.startswith("http://127.0.0.1:")] == []
