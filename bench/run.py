"""Measure Cellblock against its peers, and print a Markdown table. See docs/benchmarks.md."""

import argparse
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import cells
import large
import lifecycle
import ports
import scale
import steps
from datasets import DATA_SETS
from report import HEADER, Row
from servers import Bench

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "start": lifecycle.start,
    "latency": cells.latency,
    "variables": cells.variables,
    "execute": cells.execute,
    "atomic": steps.atomic,
    "output": cells.output,
    "workloads": cells.workloads,
    "ports": ports.ports,
    "checkpoints": lifecycle.checkpoints,
    "saves": large.saves,
    "restores": large.restores,
    "forks": large.forks,
    "steps": steps.steps,
    "layers": steps.layers,
    "idle": lifecycle.idle,
    "crowd": lifecycle.crowd,
    "history": scale.history,
    "sessions": scale.sessions,
}


def describe_machine(rootfs: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = json.loads((rootfs.parent / "manifest.json").read_text())["lock"]["apt"]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, "
        f"{memory:.0f} GiB, Linux {os.uname().release}, load {os.getloadavg()[0]:.1f} before. "
        f"jupyter_server {version('jupyter_server')}, ipykernel {packages['python3-ipykernel']}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, verb in ("--only", "run only"), ("--skip", "leave out"):
        parser.add_argument(
            flag, action="append", default=[], choices=BENCHMARKS, help=f"{verb} this; repeatable"
        )
    parser.add_argument(
        "--data", action="append", choices=DATA_SETS, help="use only this data set; repeatable"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmarks")
    args = parser.parse_args()
    binary, rootfs = os.environ.get("CELLBLOCK_BIN"), os.environ.get("CELLBLOCK_TEST_ROOTFS")
    if not binary or not rootfs:
        parser.error("run this with `make bench`, which builds the gateway and its image")

    print(describe_machine(Path(rootfs)))
    if args.quick:
        print("A quick run: its sizes are too small to judge a target by.")
    print(f"\n{HEADER}", flush=True)
    failed, took = [], []
    with ExitStack() as stack:
        data_sets = [DATA_SETS[name] for name in args.data or DATA_SETS]
        bench = Bench(stack, binary, Path(rootfs), args.quick, data_sets)
        for name, benchmark in BENCHMARKS.items():
            if name in args.skip or (args.only and name not in args.only):
                continue
            began = time.monotonic()
            try:
                for row in benchmark(bench):
                    print(row, flush=True)
            except Exception:  # the other benchmarks are still worth having
                traceback.print_exc()
                print(Row(f"`{name}`", "failed", holds=False), flush=True)
                failed.append(name)
            took.append(f"{name} {time.monotonic() - began:.0f} s")
    print(f"\nTook: {', '.join(took)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
