"""The table's arithmetic, and that every benchmark runs."""

import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from report import amount, cost, interleave, percentile, speedup


def test_rows_judge_their_targets_in_the_right_direction():
    assert str(speedup("Start", 0.02, "peer", 1.5, 50)) == (
        "| Start | 20 ms | peer | 1.5 s | 75× as fast | at least 50× | yes |"
    )
    assert str(cost("Cell", 0.004, "floor", 0.002, 1.5)) == (
        "| Cell | 4 ms | floor | 2 ms | 2× as long | at most 1.5× | **no** |"
    )
    assert speedup("Start", 0.04, "peer", 1.5, 50).holds is False
    assert cost("Cell", 0.002, "floor", 0.002, 1.5).holds is True
    assert cost("Cell", 0.004, "floor", 0.002, None).holds is None
    assert str(amount("Fork", 160e6, 150e6, "parent", 2e9)) == (
        "| Fork | 160 MB | parent | 2,000 MB | 0.08× as much | at most 150 MB | **no** |"
    )
    assert amount("Disk", 1e6, 2e6).holds is True


def test_sides_take_turns_to_go_first():
    clock = count().__next__
    assert interleave(2, clock, clock, block=2) == [[0, 1, 6, 7], [2, 3, 4, 5]]


def test_percentiles_are_by_nearest_rank():
    samples = range(500, 0, -1)
    assert [percentile(samples, percent) for percent in (50, 99, 100)] == [250, 495, 500]


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_every_benchmark_gets_right_results():
    subprocess.run([sys.executable, Path(__file__).with_name("run.py"), "--quick"], check=True)
