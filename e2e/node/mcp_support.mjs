// Connects the official MCP client, with CELLBLOCK_URL, CELLBLOCK_TOKEN and CELLBLOCK_BIN.
import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { CELLBLOCK_URL: url, CELLBLOCK_TOKEN: token, CELLBLOCK_BIN: command } = process.env;
const headers = { Authorization: `Bearer ${token}` };
const patience = 90_000;

export const idIn = ({ text }) => text.match(/[0-9a-f-]{36}/)[0];
export const api = (path, method) => fetch(`${url}/v1/sessions/${path}`, { method, headers });

export async function eventually(what, holds) {
  for (const deadline = Date.now() + patience; !(await holds()); await pause(20)) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`);
  }
}

// kind is "stdio" or "http", and options are the connection's, such as {sudo: true}.
export async function connect(kind, options = {}) {
  const flags = Object.entries(options).map(([name, value]) => `--${name}=${value}`);
  const transport =
    kind === "stdio"
      ? new StdioClientTransport({ command, args: ["mcp", ...flags], env: process.env })
      : new StreamableHTTPClientTransport(new URL(`${url}/mcp?${new URLSearchParams(options)}`), { requestInit: { headers } });
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);

  async function attempt(name, args, options) {
    const result = await client.callTool({ name, arguments: args }, undefined, { timeout: patience, ...options });
    return { ...result, text: result.content[0].text };
  }
  async function expectCall(isError, name, args, pattern = /./) {
    const result = await attempt(name, args);
    assert.equal(result.isError ?? false, isError, result.text);
    assert.match(result.text, pattern);
    return result;
  }
  const call = (...args) => expectCall(false, ...args);
  return {
    client,
    attempt,
    call,
    refused: (...args) => expectCall(true, ...args),
    run: (code, pattern, more) => call("run_code", { code, ...more }, pattern),
    describe: async (name) => (await client.listTools()).tools.find((tool) => tool.name === name).description,
    async close() {
      await transport.terminateSession?.();
      await client.close();
    },
  };
}
