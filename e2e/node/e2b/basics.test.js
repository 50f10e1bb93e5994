// Drives a gateway with E2B's unmodified SDK. The Go test in e2e/e2b runs it.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, before, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import {
  AuthenticationError, CommandExitError, FileNotFoundError, Sandbox, SandboxNotFoundError, TimeoutError,
} from '@e2b/code-interpreter'

import { eventually, HOUR_MS, PATIENCE_MS, run } from './support.js'

const metadata = { suite: 'e2b', 'odd key&=': '100% +é' }

const listed = async (query) => (await Sandbox.list({ query }).nextItems()).map((info) => info.sandboxId)

function assertEndsIn(info, ms) {
  assert.ok(Math.abs(info.endAt - Date.now() - ms) < PATIENCE_MS, `it ends at ${info.endAt}`)
}

let box
before(async () => {
  box = await Sandbox.create({ envs: { GREETING: 'hello' }, metadata, timeoutMs: HOUR_MS })
})
after(() => box?.kill())

test('a CSV is uploaded, cleaned over several calls, and comes back as a table and a PNG', async () => {
  await box.files.write('sales.csv', '\ufeffcity,sold\r\n Zürich ,3\r\nOslo,\r\nOslo,4\r\nZürich,2\r\n')
  await run(box, 'import pandas as pd\ndf = pd.read_csv("/home/user/sales.csv")')
  await run(box, 'df = df.dropna().assign(city=lambda d: d.city.str.strip())')
  const [table] = (await run(box, 'totals = df.groupby("city", as_index=False).sum()\ntotals')).results
  assert.deepEqual(table.data, { city: ['Oslo', 'Zürich'], sold: [4, 5] })
  assert.match(table.html, /<td>Zürich<\/td>/)
  assert.ok(table.isMainResult)
  const plot = await run(box, 'totals.plot.bar(x="city")\ntotals.to_csv("clean.csv", index=False)')
  assert.equal(Buffer.from(plot.results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
  assert.equal(plot.results[0].isMainResult, false)
  assert.equal(plot.executionCount, 4)
  assert.equal(await box.files.read('clean.csv'), 'city,sold\nOslo,4.0\nZürich,5.0\n')
})

test('a dataframe has all of its data, or none', async () => {
  const { results } = await run(box, 'import pandas as pd\nlong = pd.DataFrame({"n": range(500)})\ndisplay(long)\nlong')
  assert.equal(results[0].data, undefined)
  assert.deepEqual(results[1].data, { n: [...Array(500).keys()] })
})

test('widgets come once, in their final state, and so does help', async () => {
  const { results, logs } = await run(box, `import ipywidgets as w
bar, out = w.IntProgress(max=3), w.Output()
display(bar, out)
with out: print("old"); out.clear_output(); print("new")
bar.value = 3
len?`)
  assert.match(results[0].text, /^Signature: len/)
  assert.deepEqual(results.slice(1).map((result) => result.text), ['IntProgress(value=3, max=3)'])
  assert.deepEqual(logs.stdout, ['new\n'])
})

test('output streams while the cell runs, and text stays whole', async () => {
  const code = `import os, sys, time
print("waiting", file=sys.stderr, flush=True)
while not os.path.exists("go"): time.sleep(0.01)
print("é😀" * 50_000)
"done"`
  const execution = await run(box, code, { onStderr: () => box.files.write('go', '') })
  assert.equal(execution.logs.stderr.join(''), 'waiting\n')
  assert.equal(execution.logs.stdout.join(''), 'é😀'.repeat(50_000) + '\n')
  assert.equal(execution.text, 'done')
})

test('an error has its name, value and plain traceback', async () => {
  const { error } = await box.runCode('{}["missing"]', { language: 'python' })
  assert.deepEqual([error.name, error.value], ['KeyError', "'missing'"])
  assert.match(error.traceback, /Traceback[^\x1b]*KeyError: 'missing'$/)
})

test("a call's variables last only for that call", async () => {
  const code = 'import os\nos.getenv("GREETING"), os.getenv("ONCE")'
  assert.equal((await run(box, code, { envs: { GREETING: 'hi', ONCE: `"'\n` } })).text, `('hi', '"\\'\\n')`)
  assert.equal((await run(box, code)).text, "('hello', None)")
  assert.match((await box.runCode('1', { envs: { 'A=B': '' } })).error.value, /environment variable "A=B"/)
})

test('hanging up interrupts the cell, and keeps the state', async () => {
  const code = 'import time\nkept = 7\nprint(flush=True)\ntime.sleep(3600)'
  const { sandboxId, envdAccessToken } = box
  const response = await fetch(`${process.env.E2B_SANDBOX_URL}/execute`, {
    method: 'POST', body: JSON.stringify({ code }), headers: { 'E2b-Sandbox-Id': sandboxId, 'X-Access-Token': envdAccessToken },
  })
  const reader = response.body.getReader()
  await reader.read()
  await reader.cancel()
  await assert.rejects(box.runCode('time.sleep(3600)', { timeoutMs: 100 }), TimeoutError)
  assert.equal((await run(box, 'kept')).text, '7')
})

test('files are written and read in every form', async () => {
  const bytes = randomBytes(300_000)
  const written = await box.files.write('/home/user/a b/100%22+&.bin', new Blob([bytes]))
  assert.deepEqual([written.name, written.type, written.path], ['100%22+&.bin', 'file', '/home/user/a b/100%22+&.bin'])
  assert.deepEqual(Buffer.from(await box.files.read(written.path, { format: 'bytes' })), bytes)
  await box.files.write('zipped', 'z'.repeat(5000), { gzip: true })
  await box.files.write('streamed', new Blob(['flow']).stream())
  assert.equal(await box.files.read('zipped', { gzip: true }), 'z'.repeat(5000))
  assert.equal(await new Response(await box.files.read('streamed', { format: 'stream' })).text(), 'flow')
  const many = await box.files.write([{ path: 'many/"é".txt', data: 'one' }, { path: 'many/deep/empty', data: '' }])
  assert.deepEqual(many.map((file) => file.path), ['/home/user/many/"é".txt', '/home/user/many/deep/empty'])
  assert.deepEqual(await Promise.all(many.map((file) => box.files.read(file.path))), ['one', ''])
  await assert.rejects(box.files.read('absent'), FileNotFoundError)
  await assert.rejects(box.files.write('/.cellblock/x', 'x'), /denied/)
})

test('files are listed, described, moved and removed', async () => {
  assert.equal(await box.files.makeDir('tree/sub'), true)
  assert.equal(await box.files.makeDir('tree/sub'), false)
  await box.files.write('tree/old', 'four')
  await assert.rejects(box.files.makeDir('tree/old'), /tree\/old/)
  assert.equal((await box.files.rename('tree/old', 'tree/sub/new')).path, '/home/user/tree/sub/new')
  assert.deepEqual((await box.files.list('tree')).map((e) => [e.name, e.type]), [['sub', 'dir']])
  assert.deepEqual((await box.files.list('tree', { depth: 2 })).map((e) => e.name), ['sub', 'new'])
  const info = await box.files.getInfo('tree/sub/new')
  assert.deepEqual([info.type, info.size, info.mode, info.permissions, info.owner], ['file', 4, 0o644, '-rw-r--r--', 'user'])
  assert.ok(Math.abs(info.modifiedTime - Date.now()) < PATIENCE_MS)
  await assert.rejects(box.files.remove(''), /a path is needed/)
  assert.equal(await box.files.exists('tree'), true)
  await box.files.remove('tree')
  await box.files.remove('tree')
  assert.equal(await box.files.exists('tree'), false)
  await assert.rejects(box.files.list('tree'), FileNotFoundError)
})

test('a command gives its output and exit code, and ends at its timeout', async () => {
  const result = await box.commands.run('echo $GREETING $ONCE $PWD; cat; echo é >&2', { envs: { ONCE: 'x' }, cwd: '/tmp' })
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, 'hello x /tmp\n', 'é\n'])
  assert.equal((await box.commands.run('head -c 5000000 /dev/zero')).stdout.length, 5_000_000)
  await assert.rejects(box.commands.run('pwd; exit 3'), (e) => e instanceof CommandExitError && e.exitCode === 3 && e.stdout === '/home/user\n')
  await assert.rejects(box.commands.run('true', { cwd: '/absent' }), /absent/)
  await assert.rejects(box.commands.run('sleep 3600', { timeoutMs: 300 }), TimeoutError)
  await eventually(async () => (await box.commands.list()).length === 0)
})

test('a background command takes input, outlives its connection, and can be killed', async () => {
  const cat = await box.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
  await box.commands.sendStdin(cat.pid, 'first\n')
  await eventually(() => cat.stdout === 'first\n')
  await cat.disconnect()
  assert.deepEqual((await box.commands.list()).map((p) => [p.pid, p.args.at(-1)]), [[cat.pid, 'cat']])
  const again = await box.commands.connect(cat.pid)
  await again.sendStdin('second\n')
  await again.closeStdin()
  assert.equal((await again.wait()).stdout, 'second\n')

  const sleeper = await box.commands.run('sleep 3600', { background: true, timeoutMs: 0 })
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), (e) => e.exitCode === -1 && e.error === 'signal: SIGKILL')
  assert.equal(await box.commands.kill(sleeper.pid), false)
  await assert.rejects(box.commands.connect(sleeper.pid), /no running command/)
})

test('a terminal takes keys and a new size', async () => {
  let screen = ''
  const terminal = await box.pty.create({ cols: 80, rows: 24, onData: (data) => { screen += Buffer.from(data) } })
  // Bash undoes a resize that comes as it draws a prompt.
  await box.pty.sendInput(terminal.pid, Buffer.from('echo ready$((1+1)); read; stty size; exit\n'))
  while (!screen.includes('ready2')) await sleep(20)
  await box.pty.resize(terminal.pid, { cols: 101, rows: 33 })
  await box.pty.sendInput(terminal.pid, Buffer.from('\n'))
  await terminal.wait()
  assert.match(screen, /33 101\r\n/)
})

test('a sandbox is described, and its timeout is changed', async () => {
  const info = await box.getInfo()
  assert.deepEqual([info.templateId, info.state, info.metadata, info.allowInternetAccess], ['python3', 'running', metadata, true])
  assert.ok(info.cpuCount >= 1 && info.memoryMB >= 256)
  assertEndsIn(info, HOUR_MS)
  await box.setTimeout(2 * HOUR_MS)
  await Sandbox.connect(box.sandboxId, { timeoutMs: HOUR_MS })
  assertEndsIn(await box.getInfo(), 2 * HOUR_MS)
})

test('a paused sandbox outlasts a running one, and wakes with its state and commands', async () => {
  await run(box, 'answer = 42')
  const cat = await box.commands.run('head -n 1', { background: true, stdin: true, timeoutMs: 0 })
  const other = await Sandbox.create('python3', { allowInternetAccess: false, metadata: { suite: 'e2b' } })
  assert.equal((await other.getInfo()).allowInternetAccess, false)
  assert.equal(await box.pause(), true)
  assert.equal(await box.pause(), false)
  assert.equal((await box.getInfo()).endAt.getUTCFullYear(), 9999)
  await assert.rejects(box.setTimeout(1000), /paused/)

  assert.deepEqual(await listed({ metadata }), [box.sandboxId])
  assert.deepEqual(await listed({ state: ['paused'] }), [box.sandboxId])
  assert.deepEqual(await listed({ state: ['running'], template: 'code-interpreter-v1' }), [other.sandboxId])
  const pages = Sandbox.list({ limit: 1 })
  assert.equal((await pages.nextItems())[0].sandboxId, other.sandboxId)
  await other.setTimeout(0)
  await eventually(async () => !(await other.isRunning()))
  assert.deepEqual([(await pages.nextItems())[0].sandboxId, pages.hasNext], [box.sandboxId, false])

  assert.equal(await box.isRunning(), false)
  await assert.rejects(box.runCode('answer'), /paused/)
  const woken = await Sandbox.connect(box.sandboxId, { timeoutMs: HOUR_MS })
  assert.equal((await run(woken, 'answer')).text, '42')
  await cat.sendStdin('awake\n')
  assert.equal((await cat.wait()).stdout, 'awake\n')
  const info = await box.getInfo()
  assert.deepEqual([info.state, info.metadata], ['running', metadata])
  assertEndsIn(info, HOUR_MS)
})

test('a fork has the state but not the token, and is gone once killed', async () => {
  await run(box, 'shared = 1')
  const [fork] = await box.fork()
  assert.equal((await run(fork, 'shared += 1\nshared')).text, '2')
  assert.equal((await run(box, 'shared')).text, '1')
  const mixed = new Sandbox({ sandboxId: box.sandboxId, envdVersion: '0.5.7', envdAccessToken: fork.envdAccessToken })
  await assert.rejects(mixed.runCode('shared'), /not found/)
  await assert.rejects(Sandbox.kill(box.sandboxId, { apiKey: fork.envdAccessToken }), /single session/)

  const sleeper = await fork.commands.run('sleep 3600', { background: true, timeoutMs: 0 })
  assert.equal(await fork.kill(), true)
  await assert.rejects(sleeper.wait(), /killed/)
  assert.equal(await fork.kill(), false)
  assert.equal(await fork.isRunning(), false)
  await assert.rejects(fork.files.list('.'), /not found/)
  await assert.rejects(fork.getInfo(), SandboxNotFoundError)
  await assert.rejects(Sandbox.connect(fork.sandboxId), SandboxNotFoundError)
})

test('what is not offered is refused with the reason', async () => {
  for (const [attempt, reason] of [
    [() => Sandbox.create({ apiKey: 'e2b_00' }), AuthenticationError],
    [() => Sandbox.create('absent'), /absent/],
    [() => Sandbox.create({ timeoutMs: -5000 }), /timeout must be/],
    [() => Sandbox.create({ volumeMounts: { '/mnt': 'v' } }), /doesn't offer volumes/],
    [() => Sandbox.create({ mcp: {} }), /doesn't offer E2B's MCP gateway/],
  ]) {
    await assert.rejects(attempt, reason, `${attempt}`)
  }
})
