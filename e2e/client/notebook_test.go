package client_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

// ownNotebook is from another machine, and has what only Python's JSON allows.
const ownNotebook = `{"nbformat": 4, "nbformat_minor": 4,
"metadata": {"best": -Infinity, "kernelspec": {"name": "conda-env-study-py", "display_name": "Study", "language": "python"}},
"cells": [
 {"cell_type": "code", "metadata": {"loss": NaN}, "source": "6 * 7", "execution_count": 1,
  "outputs": [{"output_type": "display_data", "metadata": {}, "data": {"application/json": {"stale": NaN}}}]},
 {"cell_type": "code", "metadata": {"tags": ["skip-execution"]}, "source": "train()", "execution_count": 17,
  "outputs": [{"output_type": "display_data", "metadata": {}, "data": {"application/json": {"dear": Infinity}}}]}]}`

func TestARunKeepsWhatIsTheNotebooksOwn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notebook := write(t, dir+"/study.ipynb", ownNotebook)
	cellblock(t, "run", "-q", notebook).exits(0, `kernel, "conda-env-study-py". It ran on the image "python3"`)
	saved := validNotebook(t, dir+"/study.out.ipynb")
	harness.Contains(t, saved, `"name": "conda-env-study-py"`, `"display_name": "Study"`, `"best": -Infinity`, `"loss": NaN`, `"dear": Infinity`, `"execution_count": 17`, "42")
	if strings.Contains(saved, "stale") {
		t.Error("an old output of a cell that ran is still there")
	}

	bare := strings.Replace(ownNotebook, `"name": "conda-env-study-py", "display_name": "Study"`, `"name": "venv"`, 1)
	run := decoded[client.NotebookRun](t, cellblock(t, "run", "-", "--json").reading(bare).exits(0, `"display_name": "venv"`, `"loss": null`))
	harness.Contains(t, fmt.Sprint(run.Image, " ", run.Note), `python3 No image has the notebook's kernel, "venv"`)
}

func TestEveryReaderOfNotebooksTakesNaN(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	g.Call(t, "POST", "/v1/notebooks/run", ownNotebook).Expect(200, `"status":"ok"`, `"best":null`)
	g.Call(t, "POST", "/v1/workspaces", harness.Object{"name": "nan"}).Expect(201)
	const file = "/api/contents/study.ipynb?workspace=nan"
	g.Call(t, "PUT", file, `{"type": "notebook", "content": `+ownNotebook+`}`).Expect(201)
	g.Call(t, "GET", file+"&type=file", nil).Expect(200, `\"loss\": NaN`)
	g.Call(t, "GET", file, nil).Expect(200, `"loss":null`)
	g.Call(t, "DELETE", "/v1/workspaces/nan", nil).Expect(204)
}
