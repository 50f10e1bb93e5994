// Uses a session as a coding agent does, with the official MCP client. e2e/client runs it.
// Usage: mcp_computer.mjs {stdio|http} {work|ports|sudo}
import assert from "node:assert/strict";
import { request } from "node:http";
import { api, connect, eventually, idIn } from "./mcp_support.mjs";

const [kind, part] = process.argv.slice(2);
const { call, refused, run, describe, close } = await connect(kind);
const commandIn = ({ text }) => text.match(/The command (\w+) is running/)[1];

async function work() {
  assert.match(await describe("run_code"), /working directory is \/workspace\. There is no sudo\..* pandas \d+\.\d+,/);
  assert.match(await describe("run_command"), /cd and export don't last[^]*\/workspace/);
  await call("run_command", { command: "cd /tmp" });
  await call("run_command", { command: "pwd" }, /^\/workspace\n/);
  const first = idIn(await call("session", { action: "info" }, /pandas/));

  // Commands in the background.
  const id = commandIn(await call("run_command", { command: "echo ready; read name; echo hello $name; cat; exit 4", background: true }));
  let offset;
  await eventually("it is ready", async () => (offset = (await call("command", { action: "read", id })).text.match(/^ready\n.* offset (\d+)/)?.[1]));
  await call("command", { action: "input", id, text: "world\n", eof: true });
  await refused("command", { action: "read", id, offset: Number(offset), wait: 80 }, /^hello world\n\[exit code 4\]$/);
  const sleeper = commandIn(await call("run_command", { command: "sleep 3600", background: true }));
  await call("command", { action: "list" }, new RegExp(`${id} \\(exit code 4\\)[^]*${sleeper} \\(running\\): sleep 3600`));
  await call("command", { action: "kill", id: sleeper }, /Killed/);
  await refused("command", { action: "read", id: sleeper }, /exit code 137/);
  await refused("command", { action: "read" }, /needs "id"/);

  // Lines, and exact edits. Parallel ones all take effect.
  await call("write_file", { path: "tool.sh", content: "\uFEFFone\r\ntwo\r\nthree\r\ntwo\r\n" });
  await call("run_command", { command: "chmod 750 tool.sh; ln -s tool.sh link" });
  await call("read_file", { path: "tool.sh", line: 2, lines: 2 }, /^2\ttwo\n3\tthree\n\[.* from line 4\.\]$/);
  const edit = (old_text, new_text, more) => ["edit_file", { path: "link", old_text, new_text, ...more }];
  await run("import os; os.setxattr('tool.sh', 'user.e2b.owner', b'ada')");
  await refused(...edit("two", "2"), /unchanged.* 2 times/);
  await Promise.all([call(...edit("one", "0\n1"), /line 1/), call(...edit("three", "3")), call(...edit("two", "2", { replace_all: true }), /2 places/)]);
  await run("import os; print(oct(os.stat('tool.sh').st_mode), os.path.islink('link'), open('tool.sh', 'rb').read())", /^0o100750 True b'\\xef\\xbb\\xbf0\\r\\n1\\r\\n2\\r\\n3\\r\\n2\\r\\n'/);
  await run("os.getxattr('tool.sh', 'user.e2b.owner')", /^b'ada'/);

  // Another language keeps variables of its own.
  await run("const os = 6", /./, { language: "javascript" });
  await run("os * 7", /^42$/, { language: "javascript" });
  await refused("run_code", { code: "1", language: "cobol" }, /no kernel for "cobol".*bash/);

  // A traceback keeps the user's frames, and folds a library's.
  await call("write_file", { path: "mine.py", content: "import pandas\ndef pick():\n    return pandas.DataFrame({'a': [1]})['b']\n" });
  const { text } = await refused("run_code", { code: "import mine\nmine.pick()" }, /mine\.pick\(\)[^]*mine\.py:3[^]*\[\d library frames, the last: .*pandas.*\][^]*KeyError: 'b'/);
  assert.doesNotMatch(text, /^File .*(-packages|\.pyx|\.pxi)/m);

  await call("session", { action: "restart" });
  await run("import os; 'mine' in dir(), os.path.exists('mine.py')", /^\(False, True\)/);

  // Calls follow a switch, and go back if that session is deleted.
  await run("x = 'first'");
  const [doomed, kept] = (await call("session", { action: "fork", count: 2 })).text.match(/[0-9a-f-]{36}/g);
  await call("session", { action: "switch", session: doomed }, new RegExp(`${doomed}[^]*${first}`));
  await run("x = 'fork'");
  await run("x", /^'first'$/, { session: first });
  await call("session", { action: "delete" }, new RegExp(doomed));
  await run("x", new RegExp(`^\\[The session ${doomed} .* back in its first session, ${first}\\.\\]\n'first'$`));
  await refused("session", { action: "switch", session: doomed }, /no session|deleted/);

  await call("session", { action: "delete" });
  const second = (await run("1 + 1", /^\[.* has a new session, .*\]\n2$/)).text.match(/new session, (.{36})/)[1];
  await run("1 + 1", /^2$/);

  // The connection takes with it only what it made unasked.
  await call("session", { action: "switch", session: kept });
  await close();
  await eventually("the connection's own session is deleted", async () => (await api(second)).status === 404);
  assert.equal((await api(kept, "DELETE")).status, 204);
}

// fetchPort follows a port's URL as a browser does, on loopback.
function fetchPort(address, cookie = "") {
  const url = new URL(address);
  return new Promise((resolve, reject) => {
    const options = { host: "127.0.0.1", port: new URL(process.env.CELLBLOCK_URL).port, path: url.pathname + url.search, headers: { host: url.host, cookie } };
    request(options, async (response) => {
      const text = Buffer.concat(await response.toArray()).toString();
      const { location, "set-cookie": cookies = [] } = response.headers;
      resolve(location ? fetchPort(new URL(location, url), cookies.map((line) => line.split(";")[0]).join("; ")) : { status: response.statusCode, text });
    })
      .on("error", reject)
      .end();
  });
}

async function ports() {
  await refused("ports", { action: "open" }, /needs "port"/);
  await refused("ports", { action: "open", port: 8000, public: true }, /public/);
  await call("run_command", { command: "echo served >index.html; exec python3 -m http.server 8000", background: true });
  await eventually("it listens", async () => /Port 8000: listening, not open/.test((await call("ports", { action: "list" })).text));
  const url = (await call("ports", { action: "open", port: 8000 })).text.match(/open at (\S+)/)[1];
  assert.deepEqual(await fetchPort(url), { status: 200, text: "served\n" });
  await call("ports", { action: "close", port: 8000 });
  await call("ports", { action: "list" }, /Port 8000: listening, not open/);
  assert.notEqual((await fetchPort(url)).status, 200);
  await close();
}

async function sudo() {
  const rooted = await connect(kind, { sudo: true });
  assert.match(await rooted.describe("run_command"), /sudo works/);
  await rooted.call("run_command", { command: "sudo id -u" }, /^0\n/);
  const session = idIn(await rooted.call("session", { action: "info" }));

  // No argument gives root to a connection without it, and nor does another's session.
  await refused("run_command", { command: "sudo id -u" });
  await refused("run_command", { command: "id -u", user: "root" }, /user/);
  await refused("session", { action: "new", sudo: true }, /sudo/);
  await refused("run_command", { command: "sudo id -u", session }, /has sudo/);
  for (const action of ["switch", "fork"]) {
    await refused("session", { action, session }, /has sudo/);
  }
  await Promise.all([rooted.close(), close()]);
}

await { work, ports, sudo }[part]();
