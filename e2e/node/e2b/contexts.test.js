// Code contexts and languages, through E2B's unmodified SDK.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'

import { Sandbox, TimeoutError } from '@e2b/code-interpreter'

import { HOUR_MS, run } from './support.js'

let box
before(async () => {
  box = await Sandbox.create({ envs: { WHO: 'sandbox' }, timeoutMs: HOUR_MS })
})
after(() => box?.kill())

test('a context is created, used apart from the others, restarted and removed', async () => {
  const context = await box.createCodeContext({ cwd: '/tmp' })
  assert.deepEqual([context.language, context.cwd], ['python', '/tmp'])
  const listed = await box.listCodeContexts()
  assert.deepEqual(listed.map(({ language }) => language), ['python', 'bash', 'javascript', 'typescript', 'python'])
  assert.deepEqual(listed.at(-1), context)

  // Both kernels now have a _1 of one shape, and too long to come with its output.
  const frame = (first) => `import os, pandas\nmine = os.getcwd()\npandas.DataFrame({"n": range(${first}, ${first} + 30)})`
  assert.equal((await run(box, frame(0), { context: listed[0] })).results[0].data.n[29], 29)
  assert.equal((await run(box, frame(100), { context })).results[0].data.n[29], 129)
  assert.equal((await run(box, 'mine', { context })).text, '/tmp')
  assert.equal((await run(box, 'mine', { language: 'python' })).text, '/home/user')

  const script = await box.createCodeContext({ language: 'js' })
  await run(box, 'const kept = 1', { context: script })
  await box.restartCodeContext(script)
  assert.equal((await box.runCode('kept', { context: script })).error.name, 'ReferenceError')
  await box.removeCodeContext(script)
  await assert.rejects(box.runCode('1', { context: script }), /has no context/)
  await assert.rejects(box.removeCodeContext(script), /has no context/)
})

test('a context in the home folder of root is root', async () => {
  const context = await box.createCodeContext({ language: 'python', cwd: '/root' })
  assert.equal((await run(box, 'import os; os.getuid(), os.getcwd()', { context })).text, "(0, '/root')")
})

test('each language starts in the home folder, and takes variables for one call', async () => {
  const inNode = 'console.log(process.env.WHO, process.cwd())'
  for (const [language, code] of [['bash', 'echo $WHO $PWD'], ['js', inNode], ['ts', `${inNode} as void`]]) {
    assert.deepEqual((await run(box, code, { language, envs: { WHO: "it's $me" } })).logs.stdout, ["it's $me /home/user\n"])
    assert.deepEqual((await run(box, code, { language })).logs.stdout, ['sandbox /home/user\n'])
  }
  assert.equal((await run(box, 'await Promise.resolve("soon")', { language: 'javascript' })).text, 'soon')
})

test('a language that the image lacks names those that it has', async () => {
  const reason = /no kernel for "r"; it has python .*bash, javascript, typescript/
  await assert.rejects(box.runCode('1', { language: 'r' }), reason)
  await assert.rejects(box.createCodeContext({ language: 'r' }), reason)
})

test('a timeout interrupts a context, which keeps its state', async () => {
  await assert.rejects(box.runCode('kept=yes; sleep 1000', { language: 'bash', timeoutMs: 300 }), TimeoutError)
  assert.deepEqual((await run(box, 'echo ${kept-unset}', { language: 'bash' })).logs.stdout, ['yes\n'])
})

test('runCode throws when its sandbox is killed, or expires', async () => {
  for (const [language, code, end] of [
    ['python', 'print(1, flush=True); import time; time.sleep(1000)', (doomed) => doomed.kill()],
    ['bash', 'echo 1; sleep 1000', (doomed) => doomed.setTimeout(1000)],
  ]) {
    const doomed = await Sandbox.create()
    let ending
    const running = doomed.runCode(code, { language, timeoutMs: 0, onStdout: () => { ending ??= end(doomed) } })
    await assert.rejects(running, (error) => error instanceof TimeoutError && /was killed while/.test(error.message))
    await ending
  }
})
