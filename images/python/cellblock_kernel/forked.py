"""Whether this process is a child that was forked from the kernel."""

import os

in_child = False


def _note_fork() -> None:
    global in_child
    in_child = True


os.register_at_fork(after_in_child=_note_fork)
