"""Adjusts the default image's libraries as they are imported, where no setting would do.

Every Python of the image imports this as it starts, so it imports nothing new until it must.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FALLBACK_FONTS = ("WenQuanYi Micro Hei", "FreeSerif", "Symbola")


def _fall_back_on_other_scripts(module: "Any") -> None:
    """A longer `font.family` would do, but seaborn and many styles replace it."""
    find = module.FontManager._find_fonts_by_props
    installed = set(module.fontManager.get_font_names())
    fallbacks = [module.findfont(name) for name in _FALLBACK_FONTS if name in installed]

    def find_with_fallbacks(self: "Any", prop: "Any", fontext: str = "ttf", **more: "Any") -> "Any":
        found = find(self, prop, fontext, **more)
        return found + [path for path in fallbacks if fontext == "ttf" and path not in found]

    module.FontManager._find_fonts_by_props = find_with_fallbacks


def _fork_workers(module: "Any") -> None:
    """The fork server of Python 3.14 can't find a function that a cell has defined."""
    module._default_context._default_context = module._concrete_contexts["fork"]


def _nest_tasks_written_in_c(module: "Any") -> None:
    """Since Python 3.14 they keep their own note of the current one, which nest_asyncio misses."""
    asyncio, tasks, patch_loop = module.asyncio, module.asyncio.tasks, module._patch_loop
    swap, in_c, in_python = (
        tasks._c_swap_current_task,
        tasks._c_current_task,
        tasks._py_current_task,
    )

    def patch(loop: "Any") -> None:
        if hasattr(loop, "_nest_patched"):
            return
        patch_loop(loop)
        run_once = type(loop)._run_once

        def run_once_outside_task(self: "Any") -> None:
            outer = swap(self, None)
            try:
                run_once(self)
            finally:
                swap(self, outer)

        type(loop)._run_once = run_once_outside_task
        asyncio.current_task = tasks.current_task = lambda loop=None: in_python(loop) or in_c(loop)

    module._patch_loop = patch


def _draw_plotly_without_requirejs(module: "Any") -> None:
    """Before version 6, plotly's figures are blank in a JupyterLab that lacks its extension."""
    if not module.renderers["notebook"].requirejs:
        return
    base = sys.modules["plotly.io._base_renderers"]

    class Renderer(module.NotebookRenderer):  # type: ignore[misc]
        def activate(self) -> None:
            script = f"<script>(function (define) {{ {base.get_plotlyjs()}\n}})()</script>"
            base.ipython_display.display_html(script, raw=True)

        def to_mimebundle(self, figure: "Any") -> dict[str, str]:
            html = sys.modules["plotly.io"].to_html(
                figure,
                config=self.config,
                auto_play=self.auto_play,
                post_script=self.post_script,
                animation_opts=self.animation_opts,
                include_plotlyjs=False,
                full_html=False,
                default_height=525,
                validate=False,
            )
            return {"text/html": html}

    module.renderers["notebook"] = Renderer(config=module.config)
    module.renderers.default = module.renderers.default  # It notes which ones to activate.


def _draw_altair_offline(module: "Any") -> None:
    """JupyterLab has Vega-Lite 5 built in, where the default has the browser download it."""
    module.renderers.enable("mimetype")
    _ignore("the convert_dtype parameter", "altair")


def _quiet_feather(module: "Any") -> None:
    _ignore("pyarrow.feather", "pandas")


def _ignore(warning: str, package: str) -> None:
    """It is about one library's use of another, which the user can do nothing about."""
    import warnings

    warnings.filterwarnings("ignore", warning, FutureWarning, package)


_ADJUSTMENTS = {
    "altair.vegalite.v5.display": _draw_altair_offline,
    "matplotlib.font_manager": _fall_back_on_other_scripts,
    "multiprocessing.context": _fork_workers,
    "nest_asyncio": _nest_tasks_written_in_c,
    "plotly.io._renderers": _draw_plotly_without_requirejs,
    "pyarrow.feather": _quiet_feather,
}


class _Loader(SourceFileLoader):
    def exec_module(self, module: "Any") -> None:
        super().exec_module(module)
        try:
            _ADJUSTMENTS[self.name](module)
        except AttributeError:
            pass  # A version that is built otherwise stays as it is.


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _ADJUSTMENTS else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
