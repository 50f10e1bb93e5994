"""What a cell may do to the kernel's shell and event loop, on tuned and stock transports."""

from pathlib import Path

import pytest
import test_tuning
import tomllib

kernel = test_tuning.kernel
CASES = tomllib.loads(Path(__file__).with_name("shell.toml").read_text())["case"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(kernel, case):
    for cell in case["cells"]:
        request = kernel.start(cell["code"], allow_stdin="inputs" in cell)
        for answer in cell.get("inputs", ()):
            kernel.client.get_stdin_msg(timeout=30)
            kernel.client.input(answer)
        result = kernel.finish(request)
        reply = result.content
        error = "{ename}: {evalue}".format(**reply) if reply["status"] != "ok" else ""
        assert error[: len(cell.get("error", error))] == cell.get("error", ""), cell
        assert [m["msg_type"] for m in result.outputs].count("error") == bool(error), cell
        assert "".join(b["text/plain"] for b in result.bundles) == cell.get("value", ""), cell
        if "mentions" in cell:
            assert cell["mentions"] in result.text, cell
        else:
            assert result.text == cell.get("stdout", ""), cell


def test_config_sections_apply_once(start_kernel, launch_path, tmp_path):
    (tmp_path / "theirs.py").write_text(
        "from ipykernel.ipkernel import IPythonKernel\nclass Theirs(IPythonKernel): mark = 1"
    )
    (tmp_path / "config.py").write_text(
        f"import sys; sys.path.append({str(tmp_path)!r})\n"
        "c.IPKernelApp.kernel_class = 'theirs.Theirs'\n"
        "c.IPKernelApp.exec_lines.append('runs = globals().get(\"runs\", 0) + 1')\n"
        "c.IPythonKernel.stop_on_error_timeout = 0.25"
    )
    kernel = start_kernel([launch_path, f"--config={tmp_path}/config.py"])
    assert "k" in kernel.run("k = get_ipython().kernel").set
    assert kernel.value("[runs, k.stop_on_error_timeout, k.mark]") == [1, 0.25, 1]
