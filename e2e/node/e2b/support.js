// What the tests of E2B's SDKs share.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

import { Sandbox } from '@e2b/code-interpreter'

export const PATIENCE_MS = 90_000
export const HOUR_MS = 3_600_000

export async function eventually(holds) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await holds()); await sleep(20)) {
    assert.ok(Date.now() < deadline, `it never came that ${holds}`)
  }
}

export async function run(box, code, options) {
  const execution = await box.runCode(code, options)
  assert.equal(execution.error, undefined)
  return execution
}

// sandboxFor makes a sandbox that is killed when a test ends.
export async function sandboxFor(t, options) {
  const box = await Sandbox.create(options)
  t.after(() => box.kill())
  return box
}
