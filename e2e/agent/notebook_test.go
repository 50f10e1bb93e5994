package agent

import (
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	goclient "github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestTheWalkThroughInTheDocs(t *testing.T) {
	page, err := os.ReadFile("../../docs/guides/agents.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		blocks[block[1]] += block[2]
	}
	shell := exec.Command("bash", "-euo", "pipefail", "-c", blocks["sh"])
	shell.Dir, shell.Env = t.TempDir(), append(os.Environ(), "CELLBLOCK_URL="+harness.Shared(t).URL, "CELLBLOCK_TOKEN="+harness.Token)
	if out, err := shell.CombinedOutput(); err != nil || strings.ReplaceAll(string(out), "\r", "") != blocks["text"] {
		t.Fatalf("%v; the commands printed:\n%s\nand the page shows:\n%s", err, out, blocks["text"])
	}
	if image, _ := os.ReadFile(filepath.Join(shell.Dir, "units.png")); !strings.HasPrefix(string(image), "\x89PNG") {
		t.Errorf("the figure begins with %.10q", image)
	}
	notebook, _ := os.ReadFile(filepath.Join(shell.Dir, "sales.ipynb"))
	validate(t, notebook)
	if strings.Contains(string(notebook), "vnd.cellblock") || !strings.Contains(string(notebook), "image/png") {
		t.Error("the notebook must have the figure, and no type of Cellblock's")
	}
}

func TestRunningNotebooks(t *testing.T) {
	c := open(t)
	var run struct {
		Status   string
		Failed   *int `json:"failed_cell"`
		Notebook json.RawMessage
	}
	old := "\uFEFF{\r\n" + `"nbformat": 3, "metadata": {"name": ""}, "worksheets": [{"cells": [{"cell_type": "heading", "level": 2, "source": "Hi"},
		{"cell_type": "code", "metadata": {"tags": ["parameters"]}, "input": ["n = 1\r\n", "m = 2"]},
		{"cell_type": "code", "input": "print(n * m)"}, {"cell_type": "code", "input": "1 / 0"}, {"cell_type": "code", "input": "print(7 * 11)"}]}]}`
	c.call("POST", "/v1/notebooks/run?parameters="+url.QueryEscape(`{"n": 21}`), old).Expect(200, `"42\n"`, "## Hi", "ZeroDivisionError").Into(&run)
	c.expect(`["error",4,false]`, run.Status, run.Failed, strings.Contains(string(run.Notebook), `77\n`))
	validate(t, run.Notebook)
	c.call("POST", "/notebook?stream=true&allow_errors=true", old).Expect(200, `{"cell":4,"total":4,"status":"running"`, "event: result", `"77\n"`)
	c.call("POST", "/v1/notebooks/run", `{"nbformat": 5}`).Expect(400, "format 5")
	c.call("POST", "/v1/notebooks/run", `{"nbformat": 4, "cells": [], "metadata": {"kernelspec": {"name": "cobol"}}}`).Expect(404, "cobol")

	c.run("object()")
	c.run("import os; print(os.urandom(8).hex())")
	c.run("import time; time.sleep(600)", "timeout", 0.2)
	var replay goclient.Replay
	c.call("POST", "/replay", nil).Expect(200).Into(&replay)
	c.expect(`[5,1,1,"stdout"]`, replay.Same, replay.Different, replay.Skipped, replay.Executions[5].Differences[0].Part)
}

func TestAReplayBeginsWhereItsSessionDid(t *testing.T) {
	author := open(t)
	author.run("n = 1")
	author.call("POST", "/publish", object{"name": "lesson"}).Expect(201)
	t.Cleanup(func() { author.call("DELETE", "/v1/publications/lesson", nil) })
	reader := client{t, author.g, author.g.Session(t, object{"image": "lesson"})}
	reader.run("n + 1")
	var forked struct{ Sessions []struct{ ID string } }
	reader.call("POST", "/fork", nil).Expect(201).Into(&forked)
	fork := client{t, author.g, author.g.Own(t, forked.Sessions[0].ID)}
	fork.call("POST", "/replay", nil).Expect(200, `"same":1,"different":0`)

	restarted := client{t, author.g, author.g.Session(t, object{"image": "lesson"})}
	restarted.call("POST", "/restart", nil).Expect(200)
	restarted.run("'n' in dir()")
	restarted.call("POST", "/replay", nil).Expect(200, `"same":1,"different":0`)

	author.run("n = 2")
	author.call("POST", "/publish", object{"name": "lesson"}).Expect(201)
	reader.call("POST", "/replay", nil).Expect(409, "replaced or deleted")
	fork.call("POST", "/replay", nil).Expect(409, "replaced or deleted")
}

func TestTables(t *testing.T) {
	c := open(t)
	c.run("import pandas as pd; df = pd.DataFrame({'n': range(250), 'x': float('inf')}); word = 'hi'; when = pd.Timestamp(0)")
	c.call("GET", "/variables/df?offset=249", nil).Expect(200, `"shape":[250,2]`, `"rows":[[249,"Infinity"]]`)
	page := c.call("GET", "/variables/df?format=csv&offset=200", nil).Expect(200, "n,x", "249,inf")
	c.expect(`["250","50"]`, page.Header.Get("Cellblock-Total-Rows"), page.Header.Get("Cellblock-Page-Rows"))
	if c.run("import pyarrow").Status == "ok" {
		c.call("GET", "/variables/df?format=arrow", nil).Expect(200, "\xff\xff\xff\xff")
	} else {
		c.call("GET", "/variables/df?format=arrow", nil).Expect(409, "pyarrow")
	}
	c.call("GET", "/variables/word", nil).Expect(200, `"preview":"'hi'"`)
	c.call("GET", "/variables/when", nil).Expect(200, "Timestamp")
	c.call("GET", "/variables/word?format=csv", nil).Expect(409)
	c.call("GET", "/variables/none", nil).Expect(404)
}

func TestNoPartOfAQueryIsDropped(t *testing.T) {
	c := open(t)
	for route, says := range map[string]string{
		`POST /v1/notebooks/run?parameters={"sep":";"}`: "percent-encoded",
		"POST /v1/notebooks/run?private=10.0.0.0/8":     "private needs allow",
		"POST /v1/notebooks/run?allow_errors":           "true or false",
		"POST /notebook?allow=":                         `no parameter \"allow\"`,
		"GET /v1/sessions?labels=x":                     "it takes label",
		"GET /v1/sessions?label[]=x":                    "it takes label",
		"GET /v1/sessions?label=100%":                   "percent-encoded",
		"GET /v1/workspaces?name=x":                     "it takes none",
		"GET /history?limit=":                           "whole number",
		"DELETE /files?path=a&path=b":                   "only once",
	} {
		method, path, _ := strings.Cut(route, " ")
		c.call(method, path, `{"nbformat": 4, "cells": []}`).Expect(400, says)
	}
	c.call("GET", "/v1/sessions?label=a&label=b&token="+harness.Token, nil).Expect(200, "[]")
	c.g.Call(t, "POST", "/mcp?profil=strict", nil).Expect(400, "no parameter")
	c.g.Call(t, "GET", "/api/contents?workspace=a;b", nil).Expect(400, "percent-encoded")
	c.g.Call(t, "GET", "/api/kernels?1700000000000", nil).Expect(200) // as JupyterLab defeats caches
}

func TestTheOtherRoutesMatchTheDocument(t *testing.T) {
	c := open(t)
	for _, route := range [][3]string{
		{"PATCH", "", `{"lifetime": 600}`}, {"GET", "/variables"}, {"POST", "/interrupt"},
		{"PUT", "/files?path=a", "text"}, {"GET", "/files?path=a"}, {"GET", "/files/stat?path=a"}, {"POST", "/files/mkdir?path=d"},
		{"POST", "/files/move?path=a&to=d/a"}, {"GET", "/files/list"}, {"GET", "/files/archive"}, {"DELETE", "/files?path=d/a"},
		{"POST", "/commands", `{"command": "true"}`}, {"POST", "/commands", `{"command": "true", "background": true}`}, {"GET", "/commands"},
		{"POST", "/checkpoints"}, {"GET", "/checkpoints"}, {"POST", "/rollback"}, {"POST", "/publish", `{"name": "p"}`},
		{"GET", "/v1/publications"}, {"DELETE", "/v1/publications/p"}, {"GET", "/v1/profiles"}, {"POST", "/tokens"}, {"GET", "/v1/workspaces"},
		{"GET", "/v1/node"}, {"GET", "/v1/runtimes"}, {"DELETE", ""},
	} {
		if response := c.call(route[0], route[1], route[2]); response.Status >= 300 {
			t.Errorf("%v: %d %s", route, response.Status, response.Body)
		}
	}
}
