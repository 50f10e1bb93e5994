// getHost, and the network's options for what comes in.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from '@e2b/code-interpreter'
import { eventually } from './support.js'

const SERVER = `
const answer = (request, response) => response.end(JSON.stringify(request.headers))
require('http').createServer(answer).listen(3000)
const read = (name) => require('fs').readFileSync(name)
if (process.argv[2]) require('https').createServer({ key: read('key.pem'), cert: read('cert.pem') }, answer).listen(3443)`

const get = (box, port, headers) => fetch(`http://${box.getHost(port)}/`, { headers })

async function serving(t, options, command = 'node server.js') {
  const box = await Sandbox.create(options)
  t.after(() => box.kill())
  await box.files.write('server.js', SERVER)
  await (await box.commands.run(command, { background: true })).disconnect()
  await eventually(async () => (await get(box, 3000, { 'e2b-traffic-access-token': box.trafficAccessToken })).ok)
  return box
}

test('any port is public, in a fork too, but not while paused or once killed', async (t) => {
  const box = await serving(t)
  assert.equal(box.getHost(3000), `3000-${box.sandboxId}.localhost:${new URL(process.env.E2B_API_URL).port}`)
  assert.equal((await get(box, 3000)).status, 200)
  assert.match((await (await get(box, 3001)).json()).message, /Nothing is listening on port 3001/)

  const [fork] = await box.fork()
  t.after(() => fork.kill())
  assert.equal(fork.getHost(3000), box.getHost(3000).replace(box.sandboxId, fork.sandboxId))
  assert.equal((await get(fork, 3000)).status, 200)

  await box.pause()
  assert.match((await (await get(box, 3000)).json()).message, /paused/)
  const again = await Sandbox.connect(box.sandboxId)
  assert.equal(again.getHost(3000), box.getHost(3000))
  assert.equal((await get(again, 3000)).status, 200)

  await box.kill()
  const { code, message, sandboxId } = await (await get(box, 3000)).json()
  assert.deepEqual([code, message, sandboxId], [502, 'The sandbox was not found', box.sandboxId])
})

test('private traffic needs the token, which the server never sees', async (t) => {
  const network = { allowPublicTraffic: false, maskRequestHost: 'app.example:${PORT}', httpsPorts: [3443] }
  const certify = 'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout key.pem -out cert.pem'
  const box = await serving(t, { network }, `${certify} && node server.js tls`)
  for (const port of [3000, 3443]) {
    assert.equal((await get(box, port)).status, 403)
    const ask = () => get(box, port, { 'e2b-traffic-access-token': box.trafficAccessToken })
    await eventually(async () => (await ask()).ok)
    const headers = await (await ask()).json()
    assert.equal(headers.host, `app.example:${port}`)
    assert.ok(!JSON.stringify(headers).includes(box.trafficAccessToken))
  }
  const stranger = new Sandbox({ sandboxId: box.sandboxId, envdVersion: '0.6.4', envdAccessToken: box.trafficAccessToken })
  await assert.rejects(stranger.commands.run('true'), /403/)
  const info = await box.getInfo()
  assert.deepEqual([info.network.allowPublicTraffic, info.network.maskRequestHost], [false, network.maskRequestHost])
  await assert.rejects(Sandbox.create({ network: { maskRequestHost: 'a b' } }), /host must be/)
})
