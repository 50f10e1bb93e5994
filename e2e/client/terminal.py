"""Uses the command in its arguments as a person would use a shell, on a real pty."""

import os
import pty
import sys
import termios
import time

pid, screen = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])


def expect(text):
    seen = b""
    while text not in seen:
        seen += os.read(screen, 4096)


def is_raw():
    return not termios.tcgetattr(screen)[3] & termios.ICANON


while not is_raw():
    time.sleep(0.02)
RESIZED = b'until [ "$(stty size)" = "41 133" ]; do sleep 0.05; done'
os.write(screen, b"echo ready$((1+1)); %s; echo size$((1+1))\r" % RESIZED)
expect(b"ready2")  # bash undoes a resize that comes as it draws a prompt
termios.tcsetwinsize(screen, (41, 133))
expect(b"size2")
os.write(screen, b"sh -c 'echo began$((1+1)); exec sleep 3600'\r")
expect(b"began2")
os.write(screen, b"\x03")  # it reaches the program in the sandbox, and doesn't end ours
expect(b"$ ")
os.write(screen, b"exit 9\r")
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
assert not is_raw()
