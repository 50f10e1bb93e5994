import os
import resource
import shutil
import subprocess

import pytest
from cellblock_kernel import effects


@pytest.fixture
def during(tmp_path, monkeypatch):
    monkeypatch.setattr(effects, "WORKSPACE", str(tmp_path))
    monkeypatch.setattr(effects, "_files", None)

    def run(script):
        effects.begin()
        subprocess.run(script, shell=True, check=True, cwd=tmp_path)
        report = effects.end()
        files = {
            os.path.relpath(file["path"], tmp_path): (file["change"], file["size"])
            for file in report["files"]
        }
        return files, report["files_truncated"]

    return run


def test_files_of_child_processes_are_followed(during):
    assert during("mkdir -p a/b __pycache__; echo 1 >a/b/x; touch __pycache__/y") == (
        {"a/b/x": ("created", 2)},
        False,
    )
    assert during("cat a/b/x; touch gone; rm gone")[0] == {}
    assert during("mv a c")[0] == {"a/b/x": ("deleted", 0), "c/b/x": ("created", 2)}
    assert during("echo 2 >>c/b/x")[0] == {"c/b/x": ("changed", 4)}
    assert during("rm -r c; touch c")[0] == {"c/b/x": ("deleted", 0), "c": ("created", 0)}


def test_changes_between_executions_are_not_reported(during, tmp_path):
    during("mkdir a; touch a/x")
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "upload").write_text("data")
    assert during("true") == ({}, False)


def test_a_large_tree_is_reported_as_truncated(during, monkeypatch):
    monkeypatch.setattr(effects, "MAX_ENTRIES", 5)
    files, truncated = during("touch 1 2 3 4 5 6 7 8")
    assert (len(files), truncated) == (5, True)
    assert during("touch 9") == ({}, True)


def test_an_earlier_peak_is_not_this_executions(during):
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + (20 << 20)
    effects.begin()
    assert len(b"x" * size) == size
    peak = effects.end()["peak_memory_bytes"]
    effects.begin()
    assert effects.end()["peak_memory_bytes"] < size <= peak
