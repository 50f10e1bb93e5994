"""jupyter_kernel_test's suite, through the gateway."""

import jupyter_kernel_test
import pytest
from jupyter_core.utils import run_sync
from support import adapter
from support.processes import PATIENCE


@pytest.fixture(scope="class")
def kernel(request, gateway):
    adapter.use_gateway(gateway)
    manager = adapter.KernelManager(client_factory=adapter.BlockingKernelClient)
    run_sync(manager.start_kernel)(kernel_name="python3")
    client = request.cls.kc = manager.client()
    run_sync(client.start_channels)()
    try:
        run_sync(client.wait_for_ready)(timeout=PATIENCE)
        yield
    finally:
        client.stop_channels()
        run_sync(manager.shutdown_kernel)()


@pytest.mark.usefixtures("kernel")
class TestIPython(jupyter_kernel_test.KernelTests):
    @classmethod
    def setUpClass(cls):
        """The fixture starts the kernel, in place of a local one."""

    @classmethod
    def tearDownClass(cls):
        """The fixture ends it."""

    def flush_channels(self):
        """Read up to the end of a request of our own, where the suite waits for silence."""
        # Not kernel_info, which the gateway answers ahead of the kernel's earlier messages.
        request = self.kc.is_complete("1")
        while self.kc.get_shell_msg()["parent_header"]["msg_id"] != request:
            pass
        while True:
            message = self.kc.get_iopub_msg()
            jupyter_kernel_test.validate_message(message)
            is_idle = message["content"].get("execution_state") == "idle"
            if is_idle and message["parent_header"].get("msg_id") == request:
                return

    def execute_helper(self, *args, **kwargs):
        """The suite allows 0.1 s between messages, which a loaded machine can miss."""
        channel = self.kc.iopub_channel
        get = channel.get_msg

        async def get_patiently(timeout):
            return await get(timeout=PATIENCE)

        channel.get_msg = get_patiently
        try:
            return super().execute_helper(*args, **kwargs)
        finally:
            del channel.get_msg

    def test_history(self):
        """The suite's range check wants a session's number where IPython answers 0."""
        super().test_history()
        code = "'in range'"
        reply, _ = self.execute_helper(code)
        line = reply["content"]["execution_count"]
        reply = self.history_helper([], hist_access_type="range", start=line, stop=line + 1)
        assert reply["content"]["history"] == [[0, line, code]]

    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('careful', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "print('done')", "def double(n):\n    return 2 * n\n\n"]
    incomplete_code_samples = ["text = '''open", "def double(n):\n    n *= 2"]
    invalid_code_samples = ["import = 7q"]
    code_page_something = "sorted?"
    code_generate_error = "raise ValueError('on purpose')"
    code_execute_result = [
        {"code": "6*7", "result": "42"},
        {"code": "'é' * 2", "result": "'éé'"},
    ]
    code_display_data = [
        {
            "code": "from IPython.display import HTML; display(HTML('<b>b</b>'))",
            "mime": "text/html",
        },
        {"code": "import matplotlib.pyplot as plt; plt.plot([1, 2]);", "mime": "image/png"},
    ]
    code_history_pattern = "6?7"
    supported_history_operations = ("tail", "search")
    code_inspect_sample = "sorted"
    code_clear_output = "from IPython.display import clear_output; clear_output()"
