"""What a cell may do to the kernel's shell and event loop, on tuned and stock transports."""

from pathlib import Path

import pytest
import test_tuning
import tomllib

kernel = test_tuning.kernel
CASES = tomllib.loads(Path(__file__).with_name("shell.toml").read_text())["case"]


def test_an_exit_in_a_callback_spares_the_kernel(kernel):
    kernel.run("import comm, sys; c = comm.create_comm(comm_id='c'); c.on_msg(sys.exit)")
    request = kernel.send("comm_msg", {"comm_id": "c", "data": {}})
    while kernel.next_output(request)["content"].get("execution_state") != "idle":
        pass
    assert kernel.value("6 * 7") == 42


def test_a_forked_child_exits_with_its_status(kernel):
    kernel.run("import os\nif not (child := os.fork()): exit(3)\nstatus = os.waitpid(child, 0)[1]")
    assert kernel.value("os.waitstatus_to_exitcode(status)") == 3


def test_an_escaped_error_takes_one_execution_count(kernel):
    kernel.run(
        "def fail(lines, all=get_ipython().input_transformers_post): all.pop(); raise SystemExit\n"
        "get_ipython().input_transformers_post.append(fail)"
    )
    count = kernel.run("1", status="error").content["execution_count"]
    assert kernel.run("1").content["execution_count"] == count + 1


def test_a_subshell_has_a_context_of_its_own(start_kernel):
    kernel = start_kernel()
    subshell = test_tuning.control(kernel, "create_subshell_request", {})["subshell_id"]
    kernel.run("import asyncio, contextvars; v = contextvars.ContextVar('v', default=0); v.set(1)")
    kernel.run("await asyncio.sleep(0); v.set(v.get() + 2)", subshell=subshell)
    assert [kernel.run("print(v.get())", subshell=s).text for s in (None, subshell)] == [
        "1\n",
        "2\n",
    ]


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


def test_a_request_that_comes_during_a_nested_loop_is_answered(kernel):
    # As the first nest_asyncio does, it runs every callback, whatever context is entered.
    cell = kernel.start("""
import asyncio, os
try: import nest_asyncio
except ImportError:
    import nest_asyncio2 as nest_asyncio
    nest_asyncio._context_entered = lambda context: False
nest_asyncio.apply()
async def wait():
    print(flush=True)
    while not os.path.exists('sent'): await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)
asyncio.run(wait())""")
    kernel.await_print(cell)
    request = kernel.send("is_complete_request", {"code": "1"})
    Path(kernel.home, "sent").touch()
    assert kernel.finish(cell).content["status"] == "ok"
    assert kernel.finish(request).content["status"] == "complete"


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
