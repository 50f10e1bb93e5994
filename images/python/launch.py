"""Starts ipykernel as `python -m ipykernel_launcher` does, with Cellblock's additions."""

import os
import site
import sys


def add_user_site() -> None:
    """Make what `%pip install` puts under the user's home importable at once."""
    if not site.ENABLE_USER_SITE:
        return
    folder = site.getusersitepackages()
    if folder in sys.path:
        return
    try:
        # The import system would remember a missing folder as missing.
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return
    system = set(site.getsitepackages())
    position = next((i for i, path in enumerate(sys.path) if path in system), len(sys.path))
    sys.path.insert(position, folder)


def report_untuned(reason: str) -> None:
    """Have the stock kernel tell the host what cellblock_kernel would have."""
    from ipykernel.kernelbase import Kernel

    stock, report = vars(Kernel)["kernel_info"].fget, {"on": False, "reason": reason}
    info = property(lambda kernel: {**stock(kernel), "cellblock_tuning": report})
    Kernel.kernel_info = info  # type: ignore[method-assign, assignment]


def main() -> None:
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    add_user_site()

    # Only the package is looked up here; its modules are then found through it.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path.insert(0, here)
    import cellblock_kernel  # noqa: F401

    sys.path[:] = [path for path in sys.path if path != here]

    try:
        from cellblock_kernel.app import App

        launch = App.launch_instance
    except Exception as error:
        print(f"cellblock: running the stock kernel: {error!r}", file=sys.stderr)
        from ipykernel.kernelapp import IPKernelApp

        report_untuned(f"Cellblock's additions did not load: {error!r}")
        launch = IPKernelApp.launch_instance
    launch()


if __name__ == "__main__":
    main()
