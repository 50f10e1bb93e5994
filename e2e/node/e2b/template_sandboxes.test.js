// The sandboxes of templates that have no Python, a start command, or root as their user.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox, Template, waitForFile } from '@e2b/code-interpreter'

const shell = () => Template().fromImage(`${process.env.REGISTRY}/shell:1`)

test('a sandbox begins with its start command running', async () => {
  const template = shell().setWorkdir('/app').setEnvs({ WORD: 'up' }).setStartCmd('echo $WORD >state; exec sleep 1000', waitForFile('/app/state'))
  await Template.build(template, 'server')
  const box = await Sandbox.create('server')
  assert.equal(await box.files.read('/app/state'), 'up\n')
  assert.equal((await box.commands.run('echo $PWD $WORD $(id -u)')).stdout, '/app up 1000\n')
  await box.kill()
})

test('a start command that fails fails the build', async () => {
  await assert.rejects(Template.build(shell().setStartCmd('echo no ser""ver; exit 1', 'false'), 'dead'), /did not start[^]*no server/)
  assert.equal(await Template.exists('dead'), false)
})

test('commands run as the last user', async () => {
  await Template.build(shell().runCmd('test $(sudo id -u) = 0').setUser('root'), 'rooted')
  const box = await Sandbox.create('rooted')
  assert.equal((await box.commands.run('id -u')).stdout, '0\n')
  await box.kill()
})
