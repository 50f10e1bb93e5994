// Root and sudo, through E2B's unmodified SDK.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'

import { Sandbox } from '@e2b/code-interpreter'

import { eventually, HOUR_MS } from './support.js'

const root = { user: 'root', timeoutMs: 0 }

let box
before(async () => {
  box = await Sandbox.create({ timeoutMs: HOUR_MS })
})
after(() => box?.kill())

test('commands', async () => {
  assert.equal((await box.commands.run('whoami; pwd; echo ~', root)).stdout, 'root\n/root\n/root\n')
  assert.equal((await box.commands.run('whoami; sudo whoami; pwd')).stdout, 'user\nroot\n/home/user\n')
  await assert.rejects(box.commands.run('id', { user: 'ada' }), /must be "user" or "root"/)
})

test('the user gets files anywhere', async () => {
  await box.files.write('/app/src/main.py', 'x')
  await box.files.makeDir('/srv/a/b')
  await box.files.rename('/app', '/moved/app')
  const owners = await box.commands.run('stat -c %U /moved /moved/app/src /moved/app/src/main.py /srv/a /srv/a/b /srv')
  assert.equal(owners.stdout, `${'user\n'.repeat(5)}root\n`)
  await box.files.remove('/moved')
  assert.equal(await box.files.exists('/moved'), false)
})

test('files', async () => {
  assert.equal((await box.files.write('note', 'of root', root)).path, '/root/note')
  const { owner, group } = await box.files.getInfo('~/note', root)
  assert.deepEqual([owner, group], ['root', 'root'])
  await assert.rejects(box.files.read('/root/note'), /permission denied/)
  await box.files.makeDir('/opt/made', root)
  await box.files.rename('note', '/opt/made/note', root)
  assert.equal(await box.files.read('/opt/made/note'), 'of root')
  await box.files.remove('/opt/made', root)
  assert.deepEqual((await box.files.list('/opt', root)).filter((entry) => entry.name === 'made'), [])
})

test('a terminal', async () => {
  let seen = ''
  const terminal = await box.pty.create({ ...root, cols: 80, rows: 24, onData: (data) => (seen += Buffer.from(data)) })
  await box.pty.sendInput(terminal.pid, Buffer.from('echo "<$(whoami)>"\n'))
  await eventually(() => seen.includes('<root>'))
  await terminal.kill()
})

test('a refusal of the network reaches its command', async () => {
  const { stderr } = await box.commands.run('git ls-remote http://refused.test:81/r; :')
  assert.match(stderr, /--allow refused.test:81,/)
})
