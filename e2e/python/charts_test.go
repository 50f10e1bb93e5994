package python_test

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func submitter(t *testing.T, g *harness.Gateway, id string) func(body harness.Object) client.Result {
	return func(body harness.Object) (result client.Result) {
		t.Helper()
		body["timeout"] = harness.Patience.Seconds()
		if g.Call(t, "POST", "/v1/sessions/"+id+"/execute", body).Expect(200).Into(&result); result.Status != client.StatusOK {
			t.Fatalf("%v failed: %+v", body, result.Error)
		}
		return result
	}
}

func TestChartsOfTheImagesLibraries(t *testing.T) {
	var file struct {
		Setup string
		Case  []struct {
			Name, Code, Series, Scales string
			Partial                    bool
		}
	}
	if text, err := os.ReadFile("../../images/python/tests/charts.toml"); err != nil || toml.Unmarshal(text, &file) != nil {
		t.Fatalf("the cases can't be read: %v", err)
	}
	g := harness.Shared(t)
	submit := submitter(t, g, g.Session(t, nil))
	submit(harness.Object{"code": file.Setup + "import seaborn as sns"})
	for _, c := range file.Case {
		outputs := submit(harness.Object{"code": "ax = plt.subplots(dpi=20)[1]\n" + c.Code + "\nplt.show()"}).Outputs
		var want []client.Series
		chart := outputs[len(outputs)-1].Chart()
		if err := json.Unmarshal([]byte(c.Series), &want); err != nil || chart == nil {
			t.Errorf("%s: no chart, or a bad case: %v", c.Name, err)
		} else if got := chart.Axes[0]; !reflect.DeepEqual(got.Series, want) || got.Partial != c.Partial || (c.Scales != "" && c.Scales != got.X.Scale+" "+got.Y.Scale) {
			t.Errorf("%s gave %s", c.Name, outputs[len(outputs)-1].Data[client.ChartType])
		}
	}
}

func TestDataReachesOnlyItsCallerAndCostsNoPicture(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, nil)
	submit, notebook := submitter(t, g, id), g.Connect(t, id)
	notebook.Run("import matplotlib.pyplot as plt, numpy as np")
	const code = "plt.figure(dpi=20); plt.plot(np.arange(20_000) / 7); plt.show(); {'b': (1, np.int8(2)), 'a': None}"
	whole := submit(harness.Object{"code": code}).Outputs
	if points := whole[0].Chart().Axes[0].Series[0].Points; len(points) != 20_000 || points[3] != [2]any{3.0, 3.0 / 7} {
		t.Errorf("the line has %d points, beginning %v", len(points), points[:4])
	}
	if got := string(whole[1].JSON()); strings.ReplaceAll(got, " ", "") != `{"b":[1,2],"a":null}` {
		t.Errorf("the dict is %s", got)
	}
	for seen := 0; seen < 2; {
		data := notebook.Until(func(m harness.Message) bool { return m.Content["data"] != nil }).Content["data"]
		if text, _ := json.Marshal(data); strings.Contains(string(text), "vnd.cellblock") || strings.Contains(string(text), "application/json") {
			t.Errorf("a Jupyter client got %.300s", text)
		}
		seen++
	}
	if saved := g.Call(t, "GET", "/v1/sessions/"+id+"/notebook", nil).Expect(200, "image/png").Text(); strings.Contains(saved, "vnd.cellblock") {
		t.Error("the notebook has an agent's types")
	}
	capped := submit(harness.Object{"code": code, "max_output_bytes": 50_000})
	if _, picture := capped.Outputs[0].Image(); picture == nil || capped.Outputs[0].Chart() != nil || capped.Outputs[1].JSON() == nil || capped.Truncated != nil {
		t.Errorf("under a cap, more or less than the chart was left out: %+v", capped.Truncated)
	}
}
