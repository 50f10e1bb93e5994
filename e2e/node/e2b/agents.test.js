// The OpenAI Agents SDK's sandbox client, with no model.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { setTracingDisabled } from '@openai/agents'
import { Manifest } from '@openai/agents/sandbox'
import { E2BSandboxClient } from '@openai/agents-extensions/sandbox/e2b'

import { eventually } from './support.js'

setTracingDisabled(true)

const manifest = () => new Manifest({ entries: { 'src/note.txt': { type: 'file', content: 'one\n' } } })
const read = async (session, path) => new TextDecoder().decode(await session.readFile({ path }))

test('with its defaults it runs, edits, and saves its workspace', async (t) => {
  const session = await new E2BSandboxClient().create(manifest())
  t.after(() => session.close())
  assert.match(await session.execCommand({ cmd: 'pwd; cat src/note.txt; exit 3' }), /code 3[^]*\/workspace\none/)
  assert.match(await session.execCommand({ cmd: 'echo "[$(id -u)]"', runAs: 'root' }), /\[0\]/)
  await session.createEditor().updateFile({ type: 'update_file', path: 'src/note.txt', diff: '@@\n-one\n+two\n' })
  assert.equal(await read(session, 'src/note.txt'), 'two\n')

  const saved = await session.persistWorkspace()
  await session.execCommand({ cmd: 'rm -r src' })
  await session.hydrateWorkspace(saved)
  assert.equal(await read(session, 'src/note.txt'), 'two\n')

  let shown = await session.execCommand({ cmd: 'read name; echo "hello $name"', tty: true, yieldTimeMs: 250 })
  const sessionId = Number(/session ID (\d+)/.exec(shown)[1])
  shown += await session.writeStdin({ sessionId, chars: 'you\n', yieldTimeMs: 250 })
  await eventually(async () => /hello you/.test(shown) || /hello you/.test(shown += await session.writeStdin({ sessionId, yieldTimeMs: 250 })))
})

test('it pauses on exit, resumes, and keeps its workspace as a snapshot', async (t) => {
  const client = new E2BSandboxClient({ pauseOnExit: true, onTimeout: 'pause', autoResume: true, workspacePersistence: 'snapshot', exposedPorts: [8000] })
  const first = await client.create(manifest())
  const saved = await first.persistWorkspace()
  await first.execCommand({ cmd: 'echo later >src/note.txt' })
  await first.close()
  const session = await client.resume(await client.deserializeSessionState(await client.serializeSessionState(first.state)))
  t.after(() => session.sandbox.kill())
  assert.equal(session.state.sandboxId, first.state.sandboxId)
  assert.equal(await read(session, 'src/note.txt'), 'later\n')
  await session.hydrateWorkspace(saved)
  assert.equal(await read(session, 'src/note.txt'), 'one\n')
  assert.match((await session.resolveExposedPort(8000)).host, /^8000-.*\.localhost$/)
})
