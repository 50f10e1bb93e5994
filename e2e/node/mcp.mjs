// Drives Cellblock with the official MCP client. e2e/client runs it.
// Usage: mcp.mjs {stdio|http} NOTEBOOK_FILE, with CELLBLOCK_URL, CELLBLOCK_TOKEN and CELLBLOCK_BIN.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { api, connect, eventually, idIn } from "./mcp_support.mjs";

const [kind, notebookFile] = process.argv.slice(2);
const { client, attempt, call, refused, run, close } = await connect(kind);

const { tools } = await client.listTools();
assert.deepEqual(tools.map((tool) => tool.name).sort(), ["command", "edit_file", "inspect", "ports", "read_file", "run_code", "run_command", "session", "write_file"]);

// Parallel first calls share one session, and the descriptions told its limits.
const [info, again] = await Promise.all([call("session", { action: "info" }), call("session", { action: "info" })]);
const id = idIn(info);
assert.equal(idIn(again), id);
const described = await (await api(id)).json();
assert.ok(Date.parse(described.expires) > Date.now(), "the session has a lifetime");
const { description } = tools.find((tool) => tool.name === "run_code");
assert.ok(description.includes(`${described.limits.memory_bytes / 2 ** 30} GiB of memory`), description);
assert.match(description, /no network access/);

// Upload a CSV, clean it over several calls, and get a table and a PNG.
await call("write_file", { path: "data/sales.csv", content: "\uFEFFregion,units\r\n North ,3\r\nsouth,5\r\nnorth,4\r\nsouth,\r\n" });
await run("import pandas as pd\nsales = pd.read_csv('data/sales.csv')", /sales: pandas.DataFrame\[4×2\]/);
await run("sales = sales.dropna().astype({'units': int})");
await run("sales['region'] = sales.region.str.strip().str.lower()");
await run("totals = sales.groupby('region').sum(); totals", /units \(int64\) \|\n.*\n\| north \| 7 \|\n\| south \| 5 \|/);
const plot = await run("totals.plot.bar(title='Sales').figure.savefig('sales.png')", /\[image 1\]\ntitle: Sales; x: region[^]*sales.png created/);
const saved = await call("read_file", { path: "sales.png" });
for (const { content } of [plot, saved]) {
  assert.deepEqual([content[1].type, content[1].mimeType], ["image", "image/png"]);
  assert.equal(Buffer.from(content[1].data, "base64").toString("latin1", 1, 4), "PNG");
}

// A failed atomic cell leaves variables and files as they were.
const spoil = "import os\nos.remove('data/sales.csv'); sales = None; 1 / 0";
await refused("run_code", { code: spoil, atomic: true }, /ZeroDivisionError: division by zero[^]*rolled back/);
await call("inspect", { variable: "sales", offset: 1, rows: 1 }, /\| 1 \| south \| 5 \|\n\[dataframe of shape 3×2; 1 rows/);
await call("read_file", { path: "data/sales.csv" }, /^region,units/);

// An exit stops the cell, and the next ones still have the variables.
await refused("run_code", { code: "exit(); sales = None" }, /SystemExit/);

// A fork goes its own way.
const fork = idIn(await call("session", { action: "fork" }));
await run("sales = sales.head(1); len(sales)", /^1\n/, { session: fork });
await run("len(sales)", /^3$/);
await call("session", { action: "list" }, new RegExp(fork));
await call("session", { action: "delete", session: fork });
await refused("run_code", { code: "1", session: fork }, new RegExp(fork));

const exported = await call("session", { action: "export" });
const { contents } = await client.readResource({ uri: exported.content[1].uri });
writeFileSync(notebookFile, contents[0].text);

// Replies fit a model, and a flood hides neither its ends nor the error.
const flood = await refused("run_code", { code: "print('first', 'é' * 10**6, 'last'); raise KeyError('why')" }, /^first[^]*left out[^]*last[^]*KeyError: 'why'/);
assert.ok(Buffer.byteLength(flood.text) <= 16_000);
await refused("run_command", { command: "seq 10000 >numbers; echo out; echo err >&2; exit 3" }, /^out\n\[stderr\]\nerr\n\[exit code 3\]$/);
const piece = await call("read_file", { path: "numbers" });
const [, lastNumber, offset] = piece.text.match(/(\d+)\n\[.* offset (\d+)/);
await call("read_file", { path: "numbers", offset: Number(offset) }, new RegExp(`^${Number(lastNumber) + 1}\n`));
await call("read_file", { path: "." }, /data\/\nnumbers/);
await call("inspect", {}, /totals/);
await refused("read_file", { path: "missing" }, /missing/);
await refused("session", { action: "explode" }, /explode/);

// Cancelling a call interrupts its cell, and keeps the state.
const cancel = new AbortController();
const endless = attempt("run_code", { code: "import time; open('began', 'w'); time.sleep(3600)", timeout: 3600 }, { signal: cancel.signal });
await eventually("the cell runs", async () => (await api(`${id}/files/stat?path=began`)).ok);
cancel.abort();
await assert.rejects(endless);
await run("len(sales)", /^3$/);

// The loss of the session is told once, with the id of the new one.
await api(id, "DELETE");
const loss = await refused("run_code", { code: "1" }, /expired or was deleted.* has a new session[^]*not repeated/);
const successor = idIn(await call("session", { action: "info" }, /^Session .* 0 executions/));
assert.ok(loss.text.includes(successor), loss.text);

await close();
await eventually("the connection's session is deleted", async () => (await api(successor)).status === 404);
