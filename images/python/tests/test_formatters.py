import pytest

BAD = "class Bad:\n    def {}(self, **options): raise ValueError('no page')\n"


def errors(result):
    return [m["content"]["ename"] for m in result.outputs if m["msg_type"] == "error"]


@pytest.mark.parametrize(
    "method", ["_repr_html_", "__repr__", "_repr_mimebundle_", "_ipython_display_"]
)
def test_a_value_that_cannot_be_displayed_names_its_error(kernel, method):
    result = kernel.run(BAD.format(method) + "Bad()", status="error")
    assert (result.content["ename"], result.content["evalue"]) == ("ValueError", "no page")
    assert errors(result) == ["ValueError"]
    assert "no page" in result.content["traceback"][-1]


def test_the_error_does_not_fail_a_later_cell_that_awaits(kernel):
    kernel.run(BAD.format("_repr_html_") + "Bad()", status="error")
    assert errors(kernel.run("import asyncio; await asyncio.sleep(0)")) == []


def test_a_display_that_was_cut_short_fails_no_later_cell(kernel):
    cut = "class Cut:\n    def _repr_html_(self): raise KeyboardInterrupt\nCut()"
    assert kernel.run(cut, status="error").content["ename"] == "KeyboardInterrupt"
    assert errors(kernel.run(BAD.format("_repr_html_") + "display(Bad())")) == ["ValueError"]
