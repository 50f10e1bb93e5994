// @jupyterlab/services against a gateway alone: node services.js URL TOKEN WORKSPACE
import assert from "node:assert/strict";
import services from "@jupyterlab/services";

const { ContentsManager, KernelManager, ServerConnection, SessionManager } = services;
const [baseUrl, token, workspace] = process.argv.slice(2);
const serverSettings = ServerConnection.makeSettings({
  baseUrl,
  token,
  appendToken: true,
  init: { headers: { "X-Cellblock-Workspace": workspace } },
});

const contents = new ContentsManager({ serverSettings });
const folder = await contents.newUntitled({ type: "directory" });
await contents.rename(folder.path, "data");
await contents.save("data/in.csv", { type: "file", format: "text", content: "a,b" });
const checkpoint = await contents.createCheckpoint("data/in.csv");
await contents.save("data/in.csv", { type: "file", format: "text", content: "spoilt" });
await contents.restoreCheckpoint("data/in.csv", checkpoint.id);
const copy = await contents.copy("data/in.csv", "data");
assert.equal(copy.path, "data/in-Copy1.csv");
await contents.delete(copy.path);
const notebook = await contents.newUntitled({ path: "data", type: "notebook" });
assert.deepEqual((await contents.get(notebook.path)).content.cells, []);

const kernelManager = new KernelManager({ serverSettings });
const sessions = new SessionManager({ serverSettings, kernelManager });
const session = await sessions.startNew({ path: notebook.path, type: "notebook", name: "" });
const code = "open('out.bin', 'wb').write(b'\\xff' + open('in.csv', 'rb').read())";
const reply = await session.kernel.requestExecute({ code }).done;
assert.equal(reply.content.status, "ok", JSON.stringify(reply.content));
await session.shutdown();

const names = (await contents.get("data")).content.map((entry) => entry.name);
assert.deepEqual(names, ["Untitled.ipynb", "in.csv", "out.bin"]);
await assert.rejects(contents.get("nothing"), /there is no file or folder "nothing"/);
process.exit(0); // the managers poll for ever
