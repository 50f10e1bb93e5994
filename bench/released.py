"""Builds the released commit from this checkout's history, as a peer."""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

COMMIT = "699e6be"
CHECKOUT = Path(__file__).parents[1]
BUILDS = CHECKOUT / ".tools" / "bench-releases"


def build() -> Path:
    """A folder with its bin/ and libexec/, built once."""
    built = BUILDS / COMMIT
    if built.exists():
        return built
    print(f"Building {COMMIT}, which takes a few minutes the first time", file=sys.stderr)
    BUILDS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
        source, draft = Path(folder, "source"), Path(folder, "draft")
        for command in (
            ["git", "clone", "--quiet", "--no-checkout", str(CHECKOUT), str(source)],
            ["git", "-C", str(source), "checkout", "--quiet", COMMIT],
            ["make", "-C", str(source), "--silent", "build"],
        ):
            subprocess.run(command, check=True, stdout=sys.stderr)
        draft.mkdir()
        for name in "bin", "libexec":
            (source / name).rename(draft / name)
        draft.rename(built)
    return built


def lend_image(rootfs: Path, store: Path) -> None:
    """Put today's image in a store as a user's own, which the release won't replace with its."""
    manifest = json.loads((rootfs.parent / "manifest.json").read_text())
    content = json.dumps(manifest | {"shipped": False}).encode()
    image_id = hashlib.sha256(content).hexdigest()[:32]
    folder = store / "content" / image_id
    folder.mkdir(parents=True)
    (folder / "manifest.json").write_bytes(content)
    for part in rootfs.parent.iterdir():
        if part.name != "manifest.json":
            (folder / part.name).symlink_to(part)
    (store / "names").mkdir()
    (store / "names" / "python3.json").write_text(json.dumps({"version": 1, "id": image_id}))
