"""Runs in the default image as its user, and fails unless the image keeps its promises."""

import getpass
import importlib
import locale
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

assert getpass.getuser() == "user" and Path.home().owner() == "user"
assert locale.getpreferredencoding() == "UTF-8"
assert socket.gethostbyname("localhost") == "127.0.0.1"
assert Path("/etc/resolv.conf").read_text() == ""
assert Path("/etc/hostname").read_text() == "cellblock\n"
assert not Path("/etc/apt/sources.list").exists()
assert list(Path.home().glob(".cache/matplotlib/fontlist-*.json"))
for program in ("python", "pip", "git", "curl", "ps"):
    assert shutil.which(program), program
assert subprocess.check_output(["find", "/usr/bin", "/usr/sbin", "-perm", "/6000"]) == b""

imports = subprocess.run(
    [sys.executable, "-v", "-c", "import ipykernel.kernelapp, numpy"],
    capture_output=True,
    check=True,
    text=True,
).stderr
assert ".pyc matches" in imports
assert "is stale" not in imports and "could not create" not in imports

importlib.import_module("numpy")
assert "openblas" in Path("/proc/self/maps").read_text()

wheel = "/workspace/demo-1-py3-none-any.whl"
with zipfile.ZipFile(wheel, "w") as archive:
    archive.writestr("demo.py", "ANSWER = 42")
    archive.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
    archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    archive.writestr("demo-1.dist-info/RECORD", "")
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-index", wheel], check=True)
importlib.invalidate_caches()
print("answer", importlib.import_module("demo").ANSWER)
