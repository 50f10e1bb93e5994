"""Keeps what cells and pages can write apart from what this machine runs."""

import os
import shutil
import sys
from pathlib import Path

from jupyter_core.paths import jupyter_config_path, jupyter_path, jupyter_runtime_dir
from jupyter_server.base.handlers import json_sys_info
from jupyter_server.serverapp import ServerApp

from .contents import WorkspaceContents
from .gateway import Cellblock, lab_folder


def switch_off(server: ServerApp, name: str) -> None:
    if name in server.extension_manager.extensions:
        server.extension_manager.extensions[name].enabled = False


def ignore_working_directory(server: ServerApp) -> None:
    """It may be the workspace, and `python -m` and nbconvert both take code from it."""
    here, packages = Path.cwd(), Path(__file__).resolve().parents[1]
    if here != packages:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    for name in ("extra_template_basedirs", "extra_template_paths"):
        server.config.TemplateExporter.setdefault(name, [])


def check_folder(server: ServerApp) -> None:
    """End the server if a cell or a page can change its programs or its configuration."""
    contents = server.contents_manager
    shows_hidden = contents.allow_hidden
    if folder := lab_folder():
        shows_hidden = True
    elif not isinstance(contents, WorkspaceContents) and hasattr(contents, "_get_os_path"):
        folder = Path(contents.root_dir).resolve()
    else:
        return
    places = [sys.prefix, *sys.path, *jupyter_config_path(), *jupyter_path(), jupyter_runtime_dir()]
    for place in (Path(name).resolve() for name in [*places, *os.get_exec_path()]):
        if place.is_relative_to(folder) and (
            shows_hidden or not any(p.startswith(".") for p in place.relative_to(folder).parts)
        ):
            server.log.critical(
                "Cells can change what is in %s, and JupyterLab runs what is in %s. Choose another"
                " folder, or install JupyterLab outside this one.",
                folder,
                place,
            )
            server.exit(1)


def keep_own_signatures(server: ServerApp) -> None:
    """A notebook that is saved here is trusted, but must not be in a Jupyter with host kernels."""
    notary = server.config.NotebookNotary
    if "db_file" not in notary:
        shared, own = (Path(server.data_dir, f"nbsignatures{n}.db") for n in ("", "-cellblock"))
        if shared.exists() and not own.exists():
            shutil.copy2(shared, own)
        notary.db_file = str(own)


def confine_pages(server: ServerApp) -> None:
    """Call this before JupyterLab's own extension is loaded."""
    may_install = Cellblock.instance().trusts("jupyterlab")
    if not may_install:
        page = server.web_app.settings.setdefault("page_config_data", {})
        page |= {"buildAvailable": False, "buildCheck": False}
    # Or else the first error page would run git, and the list of extensions yarn.
    json_sys_info()
    if not may_install and (commands := sys.modules.get("jupyterlab.commands")):
        vars(commands)["_yarn_config"] = lambda _: {"yarn config": {}}
    for app in set().union(*server.extension_manager.extension_apps.values()):
        # Shortcuts and layouts name commands, which a JupyterLab without the extension would run.
        for name in ("user_settings_dir", "workspaces_dir"):
            if app.has_trait(name) and getattr(app, name):
                setattr(app, name, _own_copy(Path(getattr(app, name))))
        if app.has_trait("lock_all_plugins") and not may_install:
            app.extension_manager, app.lock_all_plugins = "readonly", True


def _own_copy(shared: Path) -> str:
    """A folder beside the shared one, with each of its files that is newer there."""
    own = shared.with_name(f"{shared.name}-cellblock")

    def copy_if_newer(source: str, target: str) -> None:
        if not os.path.exists(target) or os.path.getmtime(source) > os.path.getmtime(target):
            shutil.copyfile(source, target)

    if shared.is_dir():
        shutil.copytree(shared, own, copy_function=copy_if_newer, dirs_exist_ok=True)
    return str(own)
