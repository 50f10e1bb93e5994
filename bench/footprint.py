"""What sessions take of the host, read from the host and not from the gateway's own accounts."""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from clients import WrongResult, expect
from servers import Server, wait_for

# Longer than a snapshot waits to be packed.
SETTLING_SECONDS = 4


def available_memory() -> int:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024


def memory_each(server: Server, count: int) -> float:
    """The mean of a gateway's sandboxes: what the host can't reclaim, and each layer once."""

    def records() -> list[Path]:
        return list(server.folder.glob("sandboxes/*/sandbox.json"))

    wait_for(lambda: len(records()) <= count, "other sandboxes to end")
    expect(len(records()), count)
    own, layers = 0, {}
    for record in records():
        group = Path(json.loads(record.read_text())["cgroup"]["dirs"]["memory"])
        stat = (group / "memory.stat").read_text()
        own += sum(map(int, re.findall(r"^(?:rss|anon|shmem) (\d+)$", stat, re.MULTILINE)))
        for pid in (group / "cgroup.procs").read_text().split():
            for descriptor in Path("/proc", pid, "fd").glob("*"):
                with suppress(FileNotFoundError):  # it was closed meanwhile
                    if "/.layers/" in os.readlink(descriptor):
                        file = descriptor.stat()
                        layers[file.st_ino] = file.st_size
    if not layers:
        raise WrongResult("no sandbox is seen to hold a layer, so they would go uncounted")
    return (own + sum(layers.values())) / count


def snapshot_files(server: Server) -> dict[Path, int]:
    """The disk that each file and folder of a gateway's snapshots takes, layers included."""
    sizes = {}
    for folder, folders, files in os.walk(server.folder / "snapshots"):
        for name in folders + files:
            with suppress(FileNotFoundError):  # it was packed or collected meanwhile
                sizes[Path(folder, name)] = Path(folder, name).stat().st_blocks * 512
    return sizes


def disk_since(server: Server, before: dict[Path, int]) -> int:
    """The disk that newer snapshots take, once packing and collecting have come to rest."""
    files, changed = snapshot_files(server), time.monotonic()

    def has_settled() -> bool:
        nonlocal files, changed
        if (now := snapshot_files(server)) != files:
            files, changed = now, time.monotonic()
        return time.monotonic() - changed > SETTLING_SECONDS

    wait_for(has_settled, "the snapshots to come to rest")
    return sum(size for path, size in files.items() if path not in before)
