"""Starting, awaiting and stopping the servers of a test."""

import shutil
import subprocess
import time
from contextlib import contextmanager

PATIENCE = 90  # seconds; a loaded machine is slow, not broken


def wait_for(condition, what, timeout=PATIENCE):
    """Return condition's first true value. `what` is text, or a function that gives it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(0.05)
    return value


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; `make test` installs it"
    return path


class Process:
    """A server whose output goes to a log file."""

    def __init__(self, popen, log):
        self.popen, self.log = popen, log

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what):
        """Like wait_for, but fails at once if the server ends."""

        def check():
            assert self.popen.poll() is None, f"{self.popen.args[0]} ended:\n{self.output()}"
            return condition()

        return wait_for(check, lambda: f"{what}:\n{self.output()}")


@contextmanager
def running(command, log, **options):
    with log.open("wb") as file:
        popen = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT, **options
        )
    try:
        yield Process(popen, log)
    finally:
        popen.terminate()
        try:
            popen.wait(PATIENCE)
        finally:
            popen.kill()
