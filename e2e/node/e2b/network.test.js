// Network rules. The profile allows only the server at ECHO_PORT, which answers with a request's X-Key reversed and then plain.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { ALL_TRAFFIC, Sandbox } from '@e2b/code-interpreter'

import { sandboxFor } from './support.js'

const host = `127.0.0.1:${process.env.ECHO_PORT}`
const call = async (box) => (await box.commands.run(`curl -sS http://${host.replace(':', '.ip.cellblock:')}`)).stdout
const isDenied = (error) => /denied by the rules/.test(error.stderr)

test('rules close and open hosts within the profile', async (t) => {
  const box = await sandboxFor(t, { network: { denyOut: [ALL_TRAFFIC] } })
  assert.equal((await box.getInfo()).allowInternetAccess, false)
  await assert.rejects(call(box), isDenied)
  await box.updateNetwork({ denyOut: [ALL_TRAFFIC], allowOut: ['127.0.0.0/8'] })
  assert.equal(await call(box), '|')
  await box.updateNetwork({ denyOut: ['127.0.0.0/8'] })
  const [fork] = await box.fork()
  t.after(() => fork.kill())
  assert.deepEqual((await fork.getInfo()).network.denyOut, ['127.0.0.0/8'])
  await assert.rejects(call(fork), isDenied)
  await box.updateNetwork({})
  assert.equal(await call(box), '|')
  await assert.rejects(box.updateNetwork({ allowOut: ['other.test'] }), /doesn't allow other.test/)
  await assert.rejects(Sandbox.create({ network: { allowOut: ['other.test'] } }), /doesn't allow other.test/)
})

test('a header is set outside the sandbox, and never shown', async (t) => {
  const rules = (key) => ({ [`http://${host}`]: [{ transform: { headers: { 'X-Key': key } } }] })
  const box = await sandboxFor(t)
  await box.updateNetwork({ rules: rules('0123456789abcdef') })
  await box.pause()
  await box.connect()
  assert.equal(await call(box), 'fedcba9876543210|****************')
  assert.doesNotMatch(JSON.stringify(await box.getInfo()), /0123456789abcdef/)
  const { snapshotId } = await box.createSnapshot()
  t.after(() => Sandbox.deleteSnapshot(snapshotId))
  assert.equal(await call(await sandboxFor(t, { template: snapshotId })), '|')
  await assert.rejects(box.updateNetwork({ rules: rules('${e2b.secrets.key}') }), /stored secrets/)
})
