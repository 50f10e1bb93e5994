"""Preloads of the tests' own making, and the newest libraries. e2e/python has the default image."""

import os
import shutil
from pathlib import Path

import numpy
import pytest
from cellblock_kernel.preloads import libraries

LIBRARIES = {
    "base/__init__.py": "import os\nLEVEL = os.environ.get('LEVEL')\nRUN = os.urandom(8)",
    "base/extra.py": "from pathlib import Path\nTHEMES = list(Path('themes').glob('*'))",
    "top.py": "import base, os\nfrom os import stat\nRUN = os.urandom(8)\n"
    "class Holder:\n    opener = open",
    "apart.py": "import os\nRUN = os.urandom(8)\n"
    "try:\n    TEXT = open(os.path.expanduser('~/.apart')).read()\n"
    "except OSError:\n    TEXT = None",
    "host.py": "import os, importlib.metadata as m\nRUN = os.urandom(8)\n"
    "PLUG_INS = [entry.name for entry in m.entry_points(group='host.plug_ins')]",
    "once.py": "import os, sys\nos.environ.get('LEVEL')\n"
    "assert not hasattr(sys, 'has_run')\nsys.has_run = True",
    "dice.py": "import random, numpy as np\n"
    "free = random.Random(), np.random.default_rng(), np.random.RandomState()\n"
    "fixed = random.Random(1), np.random.default_rng(2**127), np.random.RandomState(1)",
}


@pytest.fixture
def preload(start_kernel):
    def start(*modules):
        kernel = start_kernel()
        for name, text in LIBRARIES.items():
            path = Path(kernel.home, "lib", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        kernel.run("import os, sys; sys.path.append(os.path.abspath('lib'))")
        assert kernel.op("preload", modules=modules).content["missing"] == []
        kernel.run(
            "shelf = get_ipython().kernel.preloaded.shelf\n"
            "first = {name: shelf.member(name, 'RUN') for name in ('base', 'top', 'apart')}"
        )
        return kernel

    return start


@pytest.mark.parametrize(
    ("change", "anew"),
    [
        ("os.environ['OTHER'] = '1'", []),
        ("os.environ['LEVEL'] = '1'", ["base", "top"]),
        ("import base; os.environ['LEVEL'] = '1'", []),
        ("open('.apart', 'w').close()", ["apart"]),
        ("open('lib/top.py', 'a').write('\\nEDITED = 1')", ["top"]),
        ("os.mkdir('themes'); open('themes/dark', 'w').close()", ["base", "top"]),
        ("import base; del sys.modules['base']", ["base", "top"]),
    ],
)
def test_only_what_a_change_touches_is_imported_anew(preload, change, anew):
    kernel = preload("top", "apart", "base.extra")
    kernel.run(f"{change}\nimport top, apart, base")
    assert kernel.value("[n for n, run in first.items() if sys.modules[n].RUN != run]") == anew
    assert kernel.value("top.base is base")


def test_other_ways_to_import(preload):
    kernel = preload("top", "apart", "base.extra")
    kernel.run(
        "import importlib.util, threading\n"
        "spec = importlib.util.find_spec('apart')\n"
        "hidden = 'apart' not in sys.modules\n"
        "spec.loader = importlib.util.LazyLoader(spec.loader)\n"
        "lazy = sys.modules['apart'] = importlib.util.module_from_spec(spec)\n"
        "spec.loader.exec_module(lazy)\n"
        "got, together = [], threading.Barrier(9)\n"
        "def load(name):\n"
        "    together.wait(); got.append(importlib.import_module(name))\n"
        "names = ['top', 'base', 'base.extra'] * 3\n"
        "threads = [threading.Thread(target=load, args=[name]) for name in names]\n"
        "for thread in threads: thread.start()\n"
        "for thread in threads: thread.join()\n"
        "import base, top"
    )
    assert kernel.value("[hidden, lazy.TEXT, len(got), len(set(got))]") == [True, None, 9, 3]
    assert kernel.value("[base.RUN == first['base'], top.RUN == first['top']]") == [True, True]
    assert kernel.value("importlib.reload(top).RUN != first['top']")
    assert kernel.value("[top.stat is os.stat, type(os.stat) is type(len)]") == [True, True]


@pytest.mark.parametrize(("group", "found"), [("host.plug_ins", ["x"]), ("console_scripts", [])])
def test_a_new_distribution_counts_if_it_has_a_plug_in(preload, group, found):
    kernel = preload("host")
    folder = Path(kernel.home, "lib", "new-1.dist-info")
    folder.mkdir()
    (folder / "entry_points.txt").write_text(f"[{group}]\nx = new:x")
    kernel.run("run = shelf.member('host', 'RUN'); import host")
    assert kernel.value("[host.PLUG_INS, host.RUN != run]") == [found, bool(found)]


def test_a_package_that_fails_anew_names_the_cure(preload):
    result = preload("once").run("os.environ['LEVEL'] = '1'; import once", status="error")
    assert "Cellblock loaded once" in result.text
    assert "Restart the kernel" in result.text


@pytest.mark.parametrize("is_base_replaced", [False, True])
def test_a_package_with_a_library_of_its_own_is_never_loaded_twice(preload, is_base_replaced):
    kernel = preload("top")
    kernel.run("shelf._stuck = {'top'}; os.environ['LEVEL'] = '1'")
    if is_base_replaced:
        assert kernel.run("import base; print(base.LEVEL)").text == "1\n"
    result = kernel.run("import top", status="error" if is_base_replaced else "ok")
    assert "Cellblock loaded top" in result.text
    assert "Restart the kernel" in result.text
    assert is_base_replaced or kernel.value("top.RUN == first['top']")


def test_which_packages_can_load_twice():
    assert libraries.can_load_twice("small", ["/lib/libstdc++.so.6", "/lib/libgomp.so.1"])
    assert not libraries.can_load_twice("torch", ["/lib/libm.so.6", "/lib/libtorch_python.so"])


def test_a_preload_keeps_the_seeds_that_it_chose(preload):
    kernel = preload("dice")
    kernel.run("import copy; dice = shelf.member('dice', 'free') + shelf.member('dice', 'fixed')")
    kernel.run("before = copy.deepcopy(dice)")
    kernel.op("renew", reseed=True, template=True)
    differs = kernel.value("[a.random() != b.random() for a, b in zip(dice, before)]")
    assert differs == [True] * 3 + [False] * 3


def test_the_libraries_work_on_another_numpy(preload):
    kernel = preload("numpy", "pandas", "matplotlib.pyplot")
    source = Path(numpy.__file__).parent
    # Links, as conda and uv make them, lead to the very files that are loaded already.
    shutil.copytree(source, Path(kernel.home, "numpy"), copy_function=os.symlink)
    result = kernel.run(
        "import io, numpy as np, pandas as pd\n"
        "frame = pd.DataFrame({'text': ['a', None], 'n': np.arange(2)})\n"
        "frame.plot()\n"
        "print(np.__file__.startswith(os.getcwd()), type(frame.n.values) is np.ndarray,\n"
        "      pd.read_parquet(io.BytesIO(frame.to_parquet())).equals(frame))"
    )
    assert result.text == "True True True\n"
    assert "image/png" in result.bundles[0]


def test_an_interrupt_during_the_handover_loses_no_module(preload):
    kernel = preload("top")
    kernel.run(
        "def interrupt(frame, event, _):\n"
        "    if frame.f_code is shelf._show.__code__: raise KeyboardInterrupt\n"
        "sys.settrace(interrupt)\n"
        "import top",
        status="error",
    )
    kernel.run("import top, base")
    assert kernel.value("[base.RUN == first['base'], top.RUN == first['top']]") == [True, True]


def test_nothing_that_a_session_holds_stops_a_reseed(start_kernel):
    kernel = start_kernel()
    kernel.run(
        "import copy, random, sys, threading, types, numpy as np\n"
        "class Leaves(random.Random):\n"
        "    def seed(self, *given): given or sys.exit()\n"
        "class Refused(np.random.Philox): pass\n"
        "leaves, blank, refused = Leaves(1), np.random.PCG64.__new__(np.random.PCG64), None\n"
        "try: (refused := Refused.__new__(Refused)).__init__(-1)\n"
        "except ValueError: pass\n"
        "np.random.seed(1); np.random.seed = random.seed = None\n"
        "sys.modules['cellblock_kernel.generators']._LOCK_PATIENCE_SECONDS = 0\n"
        "busy = np.random.RandomState(1)\n"
        "taker = threading.Thread(target=busy._bit_generator.lock.acquire)\n"
        "taker.start(); taker.join()\n"
        "sys.modules['polars'] = types.ModuleType('polars')\n"
        "sys.modules['polars'].set_random_seed = lambda seed: 1 / 0\n"
        "sys.modules['torch._C'] = types.ModuleType('torch._C')\n"
        "sys.modules['torch._C'].Generator = object\n"
        "shared = ()\n"
        "for _ in range(64): shared = (shared, shared); __import__('gc').collect(0)\n"
        "rng = np.random.default_rng(1); before = copy.deepcopy(rng).random()"
    )
    kernel.op("renew", reseed=True)
    assert kernel.value("rng.random() != before")
    assert kernel.value("np.random.rand() != np.random.RandomState(1).rand()")
