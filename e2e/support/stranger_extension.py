"""A server extension that Cellblock has never seen, and a witness of what its server starts."""

import os
import subprocess
import sys

from jupyter_server.base.handlers import APIHandler
from tornado.web import authenticated

STARTS = ("subprocess.Popen", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system")


def note_and_stop(event, arguments):
    if event in STARTS or (event == "import" and arguments[0].startswith("planted")):
        with open(os.environ["STARTED_PROGRAMS"], "a") as file:
            print(event, arguments[:2], file=file)
        raise PermissionError(event)


class Handler(APIHandler):
    @authenticated
    def get(self):
        subprocess.run(["true"], check=True)


class TrustedHandler(APIHandler):
    @authenticated
    def get(self):
        self.finish({"path": sys.path, "programs": os.get_exec_path()})


def _jupyter_server_extension_points():
    return [{"module": __name__}]


def _load_jupyter_server_extension(server):
    server.web_app.add_handlers(".*$", [("/stranger", Handler), ("/trusted", TrustedHandler)])
    sys.addaudithook(note_and_stop)
