// Building templates. What their sandboxes do is in template_sandboxes.test.js.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { after, test } from 'node:test'
import { BuildError, Sandbox, Template, waitForPort } from '@e2b/code-interpreter'
import { eventually, run } from './support.js'

const { E2B_API_URL, E2B_API_KEY, REGISTRY, REGISTRY_USER, REGISTRY_PASSWORD } = process.env
const shell = `${REGISTRY}/shell:1`

const fileContextPath = fs.mkdtempSync(path.join(os.tmpdir(), 'template-'))
after(() => fs.rmSync(fileContextPath, { recursive: true }))
for (const [name, text] of Object.entries({
  'site/index.html': 'home', 'site/deep/page.html': 'page', 'site/.env': 'secret', 'site/notes.md': 'notes', 'a "$b".txt': 'odd', '.dockerignore': '**/.env',
})) {
  fs.mkdirSync(path.dirname(path.join(fileContextPath, name)), { recursive: true })
  fs.writeFileSync(path.join(fileContextPath, name), text)
}

async function build(template, name, options) {
  const lines = []
  const info = await Template.build(template, name, { ...options, onBuildLogs: (entry) => lines.push(entry.message) })
  return { ...info, log: lines.join('\n') + '\n' }
}

test('steps run as on E2B, and are cached', async () => {
  const template = (last) =>
    Template({ fileContextPath })
      .fromImage(shell)
      .copy('site', '/srv/site')
      .copy('site/**/*.html', 'pages/', { user: 'root', mode: 0o715 })
      .copy('a "$b".txt', '.')
      .setEnvs({ PATH: '/opt/bin:$PATH', QUOTED: `it's "so" \\` })
      .runCmd('echo "first: $(id -u) $PWD $QUOTED ${PATH%%:*} ${BASH_VERSION:+bash}"; echo /srv/site/.e* pages/* pages/deep/* $(cat a*.txt)')
      .runCmd('echo root: $(id -u) $(stat -c %u:%a /srv/site/index.html pages/deep/page.html)', { user: 'root' })
      .setWorkdir('/app')
      .runCmd(last)
  const first = await build(template('echo one >here; cat $PWD/here'), 'steps')
  assert.match(first.log, /^first: 1000 \/home\/user it's "so" \\ \/opt\/bin bash$/m)
  assert.match(first.log, /^\/srv\/site\/\.e\* pages\/deep pages\/index.html pages\/deep\/page.html odd$/m)
  assert.match(first.log, /^root: 0 1000:644 0:715$/m)
  assert.match(first.log, /^one$/m)

  const second = await build(template('echo two'), 'steps')
  assert.equal(second.log.match(/\(cached\)/g).length, 2)
  assert.equal(second.log.match(/Skipping upload/g).length, 3)
  assert.match(second.log, /^two$/m)
  const small = () => Template().fromTemplate('steps').runCmd('echo in $PWD as $(id -u)')
  assert.match((await build(small(), 'child')).log, /^in \/app as 1000$/m)
  assert.doesNotMatch((await build(small(), 'child', { skipCache: true })).log, /\(cached\)/)
  assert.deepEqual((await build(small().skipCache().runCmd('echo'), 'child')).log.match(/\(cached\)/g), ['(cached)'])
})

test('a Dockerfile, a private registry, and a build in the background', async () => {
  const info = await Template.buildInBackground(Template().fromDockerfile(`FROM ${shell}\nENV A=b\nRUN echo $A $(id -u) $PWD`), 'docker')
  let status
  await eventually(async () => (status = await Template.getBuildStatus(info)).status !== 'building')
  assert.equal(status.status, 'ready')
  assert.ok(status.logEntries.some((entry) => entry.message === 'b 0 /'))
  assert.deepEqual((await Template.getBuildStatus(info, { logsOffset: status.logEntries.length })).logEntries, [])

  const hidden = `${REGISTRY}/private/shell:1`
  await assert.rejects(build(Template().fromImage(hidden), 'hidden'), /401/)
  await build(Template().fromImage(hidden, { username: REGISTRY_USER, password: REGISTRY_PASSWORD }), 'hidden')
})

test('a failure names its step, and leaves no template', async () => {
  await assert.rejects(build(Template().fromImage(shell).runCmd('echo the cau""se; exit 7'), 'broken'), (error) => {
    assert.ok(error instanceof BuildError)
    assert.match(error.message, /exit status 7\n {2}the cause/)
    assert.match(error.stack, /templates\.test\.js/)
    return true
  })
  await assert.rejects(build(Template().fromTemplate('misspelt'), 'broken'), /no kernel or image named "misspelt"/)
  assert.equal(await Template.exists('broken'), false)
})

test('tags', async () => {
  const { buildId, tags, templateId } = await build(Template().fromImage(shell), 'tagged:v1', { tags: ['Stable'] })
  assert.deepEqual(tags, ['v1', 'stable'])
  assert.deepEqual(await Template.assignTags('tagged:v1', 'live'), { buildId, tags: ['live'] })
  await Template.removeTags('tagged', 'stable')
  assert.deepEqual((await Template.getTags(templateId)).map((tag) => [tag.tag, tag.buildId]), [['live', buildId], ['v1', buildId]])
  assert.deepEqual(await Promise.all(['tagged', 'tagged:live', 'tagged:stable', 'base'].map((name) => Template.exists(name))), [true, true, false, true])
  await assert.rejects(Template.assignTags('tagged:none', 'live'), /no image named/)
})

test('the address of an upload is the gateway\'s, and serves once', async () => {
  const offer = await fetch(`${E2B_API_URL}/templates/any/files/abc123`, { headers: { 'X-API-Key': E2B_API_KEY } })
  const { url, present } = await offer.json()
  assert.ok(url.startsWith(`${E2B_API_URL}/templates/`) && !present && !url.includes(E2B_API_KEY.slice(4)))
  const put = async (to) => (await fetch(to, { method: 'PUT', body: 'files' })).status
  assert.deepEqual([await put(url.replace('uploads/', 'uploads/x')), await put(url), await put(url)], [403, 204, 403])
})

test('the base image is the default one', async () => {
  const greeter = Template().fromBaseImage().setEnvs({ GREETING: 'hello' }).setWorkdir('/workspace')
  await build(greeter.setStartCmd('python -m http.server 8001', waitForPort(8001)), 'greeter:v2')
  await assert.rejects(Sandbox.create('greeter'), /greeter/)
  const box = await Sandbox.create('greeter:v2')
  assert.equal((await run(box, 'import os, pandas; os.environ["GREETING"], os.getcwd()')).text, "('hello', '/workspace')")
  assert.equal((await fetch(`http://${box.getHost(8001)}`)).status, 200)
  await box.kill()
})
