"""Takes a kernel along to its notebook's folder.

The gateway sends this text with each call, so it works in kernels that any release has saved.
"""

import importlib
import os
from typing import Any


def enter(shell: Any, folder: str) -> None:
    former, folder = shell.starting_dir, os.path.realpath(folder)
    if former == folder:
        return
    here = os.readlink("/proc/self/cwd").removesuffix(" (deleted)")
    # Where code has changed to another folder it stays, or goes along if that has moved too.
    places = [] if here == former else [here]
    if here.startswith(former + "/"):
        places.append(folder + here.removeprefix(former))
    os.chdir(next(filter(os.path.isdir, places), folder))
    shell.starting_dir, os.environ["PWD"] = folder, os.getcwd()
    importlib.invalidate_caches()
