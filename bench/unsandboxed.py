"""Runs the image's stock kernel on the host, so that peers have the very same Python."""

import json
import shutil
import subprocess
from pathlib import Path

ROOTS = Path(__file__).parents[1] / ".tools" / "bench-roots"

# The mounts live in a namespace of the kernel's own, and end with it.
ENTER = """
root=$1 connection=$2; shift 2
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount --rbind /sys "$root/sys"
mount --bind "${connection%/*}" "$root/mnt"
exec unshare --root="$root" --wd=/tmp /usr/bin/env -i "$@" "/mnt/${connection##*/}"
"""


def unpack(rootfs: Path) -> Path:
    """The image's files, extracted once for each image."""
    root = ROOTS / rootfs.parent.name
    if not root.exists():
        shutil.rmtree(ROOTS, ignore_errors=True)
        ROOTS.mkdir(parents=True)
        draft = ROOTS / "draft"
        subprocess.run(["fsck.erofs", f"--extract={draft}", "--no-preserve", rootfs], check=True)
        draft.rename(root)
    return root


def kernel_command(rootfs: Path) -> list[str]:
    """A kernelspec's argv, with {connection_file} left in."""
    image = json.loads((rootfs.parent / "manifest.json").read_text())
    *argv, last = image["kernel"]["argv"]
    if last != "{connection_file}":
        raise ValueError(f"the image's kernel must take its connection file last, not {last!r}")
    return [
        *("unshare", "--map-root-user", "--mount", "sh", "-ec", ENTER, "sh"),
        *(str(unpack(rootfs)), last),
        *(f"{name}={value}" for name, value in image["env"].items()),
        *argv,
    ]
