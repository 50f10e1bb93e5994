package python_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

const sampleFrame = `import io, subprocess, warnings, pandas as pd
df = pd.DataFrame({'n': [1, 2], 'x': [1.5, 2.5], 's': ['a', 'é']})
def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else done
`

// A promise is code, and the text of its value. It must print no warning.
type promise struct{ name, code, want string }

func keeps(t *testing.T, promises ...promise) {
	t.Parallel()
	_, _, socket := harness.Open(t)
	socket.Run(sampleFrame)
	for _, p := range promises {
		if got := socket.Try(p.code); got.Result != p.want || got.Error != "" || got.Stderr != "" {
			t.Errorf("%s: got %q, want %q; %s %s", p.name, got.Result, p.want, got.Error, got.Stderr)
		}
	}
}

func TestTheImageReadsAndWritesTables(t *testing.T) {
	keeps(t,
		promise{"text's type", "str(df.dtypes['s'])", "'object'"},
		promise{"styles", "'background-color' in df.style.background_gradient().to_html()", "True"},
		promise{"LaTeX", "'tabular' in df.to_latex()", "True"},
		promise{"Markdown", "df.to_markdown(index=False).split()[:4]", "['|', 'n', '|', 'x']"},
		promise{"Parquet", "df.to_parquet('a.parquet'); pd.read_parquet('a.parquet').equals(df)", "True"},
		promise{"Parquet in parts", "df.to_parquet('parts', partition_cols=['n'], compression='zstd'); list(pd.read_parquet('parts', filters=[('n', '=', 2)]).s)", "['é']"},
		promise{"Feather", "df.to_feather('a.feather'); pd.read_feather('a.feather').equals(df)", "True"},
		promise{"Excel", "df.to_excel('a.xlsx', index=False); import xlrd; pd.read_excel('a.xlsx').equals(df)", "True"},
		promise{"OpenDocument", "df.to_excel('a.ods', index=False); pd.read_excel('a.ods').equals(df)", "True"},
		promise{"SQL", "df.to_sql('t', 'sqlite:///a.db', index=False); pd.read_sql('t', 'sqlite:///a.db').equals(df)", "True"},
		promise{"HTML", "[pd.read_html(io.StringIO(df.to_html(index=False)), flavor=f)[0].equals(df) for f in ('lxml', 'bs4')]", "[True, True]"},
		promise{"XML", "pd.read_xml(io.StringIO(df.to_xml(index=False))).equals(df)", "True"},
		promise{"Zstandard", "df.to_csv('a.csv.zst', index=False); pd.read_csv('a.csv.zst').equals(df)", "True"},
		promise{"documents", "import docx, pypdf, yaml; docx.Document().save('a.docx'); yaml.safe_load('a: 1')", "{'a': 1}"},
	)
}

func TestTheImageHasStatisticsAndCharts(t *testing.T) {
	const draw = "plt.title('降水量 ひらがな 한국어 हिन्दी ไทย 😀🚀'); [plt.savefig(io.BytesIO(), format=f) for f in ('png', 'pdf', 'svg')]; plt.close(); True"
	keeps(t,
		promise{"a regression", "import statsmodels.formula.api as smf; float(smf.ols('x ~ n', df).fit().params['n'].round(6))", "1.0"},
		promise{"other scripts", "import matplotlib.pyplot as plt; " + draw, "True"},
		promise{"other scripts in a theme", "import seaborn; seaborn.set_theme(font='serif'); " + draw, "True"},
		promise{"Altair", "import altair; 'application/vnd.vegalite.v5+json' in altair.Chart(df).mark_bar().encode(x='s', y='n')._repr_mimebundle_()[0]", "True"},
		promise{"plotly", "import plotly.express as px; px.bar(df, x='s', y='n').show(renderer='plotly_mimetype'); True", "True"},
	)
}

func TestTheImageIsAnOrdinaryMachine(t *testing.T) {
	keeps(t,
		promise{"%store", "kept = 7\n%store kept\ndel kept\n%store -r kept\nkept", "7"},
		promise{"%bookmark", "%bookmark here\nlist(get_ipython().db['bookmarks'])", "['here']"},
		promise{"the locale", "import locale; locale.setlocale(locale.LC_ALL, 'en_US.UTF-8'); locale.currency(1234.5, grouping=True)", "'$1,234.50'"},
		promise{"a program's locale", `shell('LC_ALL=en_US.utf8 locale thousands_sep')`, "','"},
		promise{"swap", "import psutil; psutil.swap_memory().sin", "0"},
		promise{"swap files", "shell('wc -l </proc/swaps; cat /proc/nothing 2>&1 | grep -c such')", `'1\n1'`},
		promise{"git", "shell('git init -q r && cd r && git commit -qm a --allow-empty && git log --format=%an%d')", "'Cellblock user (HEAD -> main)'"},
		promise{"an extension in C", `open('e.c', 'w').write('#include <Python.h>\nPyObject *answer(void) { return PyLong_FromLong(42); }')
open('Makefile', 'w').write('e.so: e.c\n\t$(CC) -shared -fPIC $$(python3-config --includes) -o $@ $<')
import ctypes; shell('make'); ctypes.PYFUNCTYPE(ctypes.py_object)(('answer', ctypes.PyDLL('./e.so')))()`, "42"},
		promise{"C++", "shell('echo \"int main() { delete new int; }\" >m.cc && make -s m && ./m && echo ran')", "'ran'"},
		promise{"Node", "shell('node -p \"String(6 * 7)\"')", "'42'"},
		promise{"pytest", "shell('echo \"def test_a(): import requests\" >test_a.py && pytest -q test_a.py | grep -o \"1 passed\"')", "'1 passed'"},
		promise{"a cell's function in a pool", "import multiprocessing\ndef twice(n): return 2 * n\nwith multiprocessing.Pool(1) as pool: got = pool.map(twice, [21])\ngot", "[42]"},
		promise{"a nested loop's timeouts", "import asyncio, nest_asyncio; nest_asyncio.apply(); asyncio.run(asyncio.wait_for(asyncio.sleep(0, 42), 60))", "42"},
	)
}

func TestTheImageMakesAVirtualEnvironment(t *testing.T) {
	keeps(t, promise{"venv", "shell('python -m venv v && v/bin/pip --version | grep -c /v/lib/')", "'1'"})
}
