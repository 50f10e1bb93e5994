package python_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

const (
	// watchImports notes each package whose source runs from here on.
	watchImports = `import os, sys
anew = set()
sys.addaudithook(lambda event, args: event == 'exec' and anew.update(
    p for p in ('numpy', 'pandas', 'matplotlib') if getattr(args[0], 'co_filename', '').endswith(f'/{p}/__init__.py')))`

	// installCopy defines a function that puts a second copy of a package where pip would.
	installCopy = `def install_copy(name):
    import importlib.util, shutil, site
    source, = importlib.util.find_spec(name).submodule_search_locations
    shutil.copytree(source, f'{site.getusersitepackages()}/{name}', ignore=lambda _, names: [n for n in names if n.startswith('test_')])`

	makeWheel = `import zipfile
with zipfile.ZipFile('pandas-99.0-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('pandas/__init__.py', '__version__ = "99.0"')
    wheel.writestr('pandas-99.0.dist-info/METADATA', 'Metadata-Version: 2.1\nName: pandas\nVersion: 99.0\n')
    wheel.writestr('pandas-99.0.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    wheel.writestr('pandas-99.0.dist-info/RECORD', '')`

	analysis = `import numpy as np, pandas as pd
frame = pd.DataFrame({'day': pd.date_range('2020-01-01', periods=4), 'key': list('abab'), 'n': np.arange(4)})
frame.plot(x='day', y='n').figure.savefig('n.png')
frame.groupby('key').n.sum().tolist()`

	blasThreads = `import numpy, threadpoolctl
[pool['num_threads'] for pool in threadpoolctl.threadpool_info() if pool['user_api'] == 'blas']`
)

// A step is a cell, and the text of its value.
type step struct{ code, want string }

func TestPreloadingIsInvisible(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][]step{
		"nothing shows before its import, and then nothing is imported twice": {
			{"[m for m in sys.modules if m.startswith(('numpy', 'pandas', 'matplotlib', 'PIL'))]", "[]"},
			{"os.environ['UNRELATED'] = '1'; open('data.csv', 'w').close(); os.mkdir('pandas')", ""},
			{"import pandas; 'numpy' in sys.modules, 'matplotlib' in sys.modules, pandas.__spec__.origin == pandas.__file__", "(True, False, True)"},
			{"import matplotlib; hasattr(matplotlib, 'pyplot')", "False"},
			{analysis, "[2, 4]"},
			{"anew", "set()"},
		},
		"pandas knows that it is in a notebook": {
			{"import pandas as pd; str(pd.DataFrame({f'column_{i}': [i] for i in range(12)})).count('column_')", "12"},
			{"pd.options.display.max_columns", "20"},
		},
		"pip installs another pandas": {
			{makeWheel, ""},
			{"%pip install --quiet --no-index pandas-99.0-py3-none-any.whl", ""},
			{"import numpy, pandas; pandas.__version__, anew", "('99.0', {'pandas'})"},
		},
		"another numpy is under the image's pandas and matplotlib": {
			{installCopy + "\ninstall_copy('numpy')", ""},
			{analysis, "[2, 4]"},
			{"np.__file__.startswith('/home/'), type(frame.n.values) is np.ndarray, len(anew)", "(True, True, 3)"},
		},
		"another matplotlib": {
			{installCopy + "\ninstall_copy('matplotlib')", ""},
			{analysis, "[2, 4]"},
			{"sys.modules['matplotlib'].__file__.startswith('/home/'), anew", "(True, {'matplotlib'})"},
		},
		"another copy of a package that loads no shared library": {
			{installCopy + "\ninstall_copy('kiwisolver')", ""},
			{analysis, "[2, 4]"},
			{"sys.modules['kiwisolver'].__file__.startswith('/home/')", "True"},
		},
		"a file of the user's has a library's name": {
			{"open('numpy.py', 'w').write('mine = True'); import numpy; numpy.mine", "True"},
		},
		"an optional package arrives": {
			{"open('numexpr.py', 'w').write('__version__ = \"99.0\"'); import pandas; pandas.core.computation.check.NUMEXPR_INSTALLED", "True"},
		},
		"variables are set between imports": {
			{"os.environ['OPENBLAS_NUM_THREADS'] = '1'\n" + blasThreads, "[1]"},
			{"import pandas; os.environ['MPLBACKEND'] = 'svg'; import matplotlib.pyplot as plt; plt.get_backend(), anew", "('svg', {'matplotlib'})"},
		},
		"a variable is set for a library that a preload shares with others": {
			{"os.environ['OMP_NUM_THREADS'] = '1'; import sklearn, threadpoolctl", ""},
			{"{pool['user_api']: pool['num_threads'] for pool in threadpoolctl.threadpool_info()} == {'blas': 1, 'openmp': 1}", "True"},
		},
		"variables that pandas and numpy's compiled code read": {
			{"os.environ.update(NPY_DISABLE_CPU_FEATURES='X86_V3', PANDAS_COPY_ON_WRITE='1')", ""},
			{"import numpy, pandas; numpy._core._multiarray_umath.__cpu_features__['X86_V3'], pandas.options.mode.copy_on_write", "(False, True)"},
		},
		"a config file in the working folder": {
			{"os.mkdir('project'); os.chdir('project'); open('matplotlibrc', 'w').write('lines.linewidth: 7');", ""},
			{"import matplotlib.pyplot as plt; plt.plot([1, 2])[0].get_linewidth()", "7.0"},
		},
		"a style is written between matplotlib and pyplot": {
			{"import matplotlib; styles = matplotlib.get_configdir() + '/stylelib'; os.mkdir(styles)", ""},
			{"open(styles + '/ours.mplstyle', 'w').write('lines.linewidth: 9');", ""},
			{"import matplotlib.pyplot as plt; plt.style.use('ours'); plt.plot([1, 2])[0].get_linewidth()", "9.0"},
		},
	} {
		if strings.HasPrefix(steps[0].code, installCopy) && !harness.Soak {
			continue // each copies a whole package, and imports the stack anew
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, _, socket := harness.Open(t)
			socket.Run(watchImports)
			for _, step := range steps {
				socket.Expect(step.code, step.want)
			}
		})
	}
}

func TestAPreloadThatShowsNamesItsCure(t *testing.T) {
	t.Parallel()
	g, id, socket := harness.Open(t)
	const cell = `import os; os.environ['OPENBLAS_CORETYPE'] = 'Nehalem'
import numpy, threadpoolctl
threadpoolctl.threadpool_info()[0]['architecture']`
	harness.Contains(t, socket.Run(cell).Stderr, "libopenblas", "can't follow OPENBLAS_CORETYPE", "Restart the kernel", "CELLBLOCK_PRELOAD=off")

	g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
	unloaded := g.Session(t, harness.Object{"env": harness.Object{"CELLBLOCK_PRELOAD": "off"}})
	for _, cured := range []string{id, unloaded} {
		if a := g.Connect(t, cured).Run(cell); a.Result != "'Nehalem'" || a.Stderr != "" {
			t.Errorf("after the cure the cell gave %s, and said %q", a.Result, a.Stderr)
		}
	}
}
