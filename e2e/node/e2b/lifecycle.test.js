// Pausing, snapshots, metrics and signed URLs.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'

import { Sandbox } from '@e2b/code-interpreter'

import { eventually, HOUR_MS, run, sandboxFor } from './support.js'

const isPaused = async (box) => (await box.getInfo()).state === 'paused'

const waiting = {
  python: 'import os, time\nprint(flush=True)\nwhile not os.path.exists("go"): time.sleep(0.01)\nprint(42)',
  bash: 'echo; until [ -e go ]; do sleep 0.1; done; echo 42',
}

for (const [language, code] of Object.entries(waiting)) test(`the timeout pauses a sandbox in ${language}, which goes on after connecting`, async (t) => {
  const box = await sandboxFor(t, { timeoutMs: HOUR_MS, lifecycle: { onTimeout: 'pause' } })
  assert.deepEqual((await box.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: false })
  const { promise: begun, resolve: onStdout } = Promise.withResolvers()
  const cell = run(box, code, { language, onStdout, timeoutMs: 0 })
  await begun
  await box.setTimeout(0)
  await eventually(() => isPaused(box))
  assert.equal(await box.isRunning(), false)
  await assert.rejects(box.files.list('.'), /paused/)
  await box.connect({ timeoutMs: HOUR_MS })
  await box.files.write('go', '')
  assert.equal((await cell).logs.stdout.join(''), '\n42\n')
  assert.ok((await box.getInfo()).endAt - Date.now() > HOUR_MS / 2)
})

test('use resumes a sandbox that was made so', async (t) => {
  const box = await sandboxFor(t, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  await run(box, 'kept = 1')
  await box.setTimeout(0)
  await eventually(() => isPaused(box))
  assert.equal(await box.isRunning(), false)
  assert.equal((await run(box, 'kept')).text, '1')
  assert.equal(await box.isRunning(), true)
})

test('without its memory a sandbox keeps its files', async (t) => {
  const box = await sandboxFor(t, { lifecycle: { onTimeout: { action: 'pause', mode: 'filesystem' } } })
  for (const reboot of [
    () => box.pause({ mode: 'filesystem' }).then(() => box.connect()),
    () => box.pause().then(() => box.connect({ onResume: 'reboot' })),
    () => box.setTimeout(0).then(() => eventually(() => isPaused(box))).then(() => box.connect()),
  ]) {
    const note = randomUUID()
    await run(box, `lost = open("note", "w").write("${note}")`)
    await reboot()
    assert.equal(await box.files.read('note'), note)
    assert.equal((await box.runCode('lost')).error.name, 'NameError')
  }
})

test('snapshots outlive their sandbox, with or without its memory', async (t) => {
  const box = await sandboxFor(t)
  await run(box, 'size = open("note", "w").write("abc")')
  const whole = await box.createSnapshot()
  const files = await box.createSnapshot({ name: 'Files only', mode: 'filesystem' })
  assert.deepEqual(files.names, ['Files only'])
  const pages = box.listSnapshots({ limit: 1 })
  assert.deepEqual([await pages.nextItems(), await pages.nextItems(), pages.hasNext], [[files], [whole], false])
  assert.deepEqual(await Sandbox.listSnapshots({ name: 'Files only' }).nextItems(), [files])
  await box.kill()

  const [warm, cold] = await Promise.all([whole, files].map(({ snapshotId }) => sandboxFor(t, { template: snapshotId })))
  assert.equal((await run(warm, 'size')).text, '3')
  assert.equal((await cold.runCode('size')).error.name, 'NameError')
  assert.equal(await cold.files.read('note'), 'abc')
  assert.deepEqual(await cold.listSnapshots().nextItems(), [])
  for (const [{ snapshotId }, existed] of [[whole, true], [files, true], [files, false]]) {
    assert.equal(await Sandbox.deleteSnapshot(snapshotId), existed)
  }
})

test('metrics show what a sandbox holds', async (t) => {
  const box = await sandboxFor(t)
  await run(box, 'held = b"x" * 200_000_000\nopen("big", "wb").write(held[:30_000_000])')
  let last
  await eventually(async () => (last = (await box.getMetrics()).at(-1))?.memUsed > 200e6 && last.diskUsed >= 30e6)
  assert.ok(last.memUsed < last.memTotal && last.diskUsed < 60e6 && last.cpuUsedPct <= 100, JSON.stringify(last))
  assert.deepEqual(await box.getMetrics({ end: new Date(Date.now() - HOUR_MS) }), [])
})

test('a signed URL reaches one file of one sandbox, for a time', async (t) => {
  const [box, other] = await Promise.all([sandboxFor(t), sandboxFor(t)])
  const form = (...names) => ({ method: 'POST', body: names.reduce((body, name) => (body.append('file', new Blob([name]), name), body), new FormData()) })
  const written = await fetch(await box.uploadUrl('é a:b'), { ...form('one'), headers: { Origin: 'https://app.test' } })
  assert.deepEqual([written.headers.get('Access-Control-Allow-Origin'), (await written.json())[0].path], ['*', '/home/user/é a:b'])
  assert.equal((await fetch(await box.uploadUrl('first'), form('one', 'unsigned'))).status, 400)
  assert.equal(await box.files.exists('unsigned'), false)

  const url = await box.downloadUrl('é a:b', { useSignatureExpiration: 600 })
  assert.equal(await (await fetch(url)).text(), 'one')
  assert.equal((await fetch(await other.downloadUrl('é a:b'))).status, 404)
  for (const [address, options] of [
    [url, form('two')],
    [url.replace('path=', 'path=x')],
    [url.replace('expiration=1', 'expiration=2')],
    [`${url}&username=root`],
    [await box.downloadUrl('é a:b', { useSignatureExpiration: -5 })],
  ]) {
    assert.equal((await fetch(address, options)).status, 401, address)
  }
  await box.kill()
  assert.equal((await fetch(url)).status, 401)
})

test('an idempotency key makes one sandbox', async (t) => {
  const options = { idempotencyKey: randomUUID(), metadata: { a: 'b' } }
  const boxes = [...await Promise.all([sandboxFor(t, options), sandboxFor(t, options)]), await sandboxFor(t, options)]
  assert.equal(new Set(boxes.map((box) => box.sandboxId)).size, 1)
  assert.deepEqual((await boxes[2].getInfo()).metadata, { a: 'b' })
})

test('internet access is refused where the profile has none', async () => {
  await assert.rejects(Sandbox.create({ allowInternetAccess: true }), /profile has no network.*--allow/)
})
