// A cell for the JavaScript context. Random programs must do the same after the kernel's rewriting
// as before it, and keep their lines. Its value is the number of programs that were compared.
const vm = require('node:vm')
const assert = require('node:assert')
const { HOOKS, rewrite } = require('/usr/local/share/cellblock/interpreters/rewrite.cjs')

let seed = 7
const pick = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length]
const value = () => pick(['1', '"é"', 'await 2', 'await (3, 4)', '[await 5]', '(() => 6)()', '`${await 7}`', 'await await 8', '{ k: 9 }', '(async () => { var v = await 1 })'])
const statements = [
  (n) => `let a${n} = ${value()}`,
  (n) => `let a${n}`,
  (n) => `const a${n} = ${value()}, b${n} = a${n}`,
  (n) => `const { k: a${n} = ${value()}, ...b${n} } = {}`,
  (n) => `let [a${n}, , b${n} = ${value()}] = [1]`,
  (n) => `var a${n} = ${value()},\n  b${n}`,
  (n) => `if (log.length) var a${n} = ${value()}; else var b${n} = 2`,
  (n) => `for (var a${n} = 0; a${n} < 2; a${n}++) { let b${n} = ${value()}; log.push(b${n}) }`,
  (n) => `for (var [a${n}] of [[1], [2]]) var b${n} = a${n}`,
  (n) => `log.push(a${n}())\nfunction a${n}() {\n  var b${n} = 1; return b${n}\n}`,
  (n) => `function a${n}(k) { return k ? a${n}(0) : 1 }\n{ const was = a${n}; a${n} = (k) => log.push(k) + was(k) }\nlog.push(a${n}(1))`,
  (n) => `async function *\n  a${n}() { a${n} = 2; try { yield 1 } finally { log.push(3) } }\nfor await (var b${n} of a${n}()) break`,
  (n) => `for await (const b${n} of${pick(['[await 1]', '(0, [2])', ' await [3]'])}) log.push(b${n})`,
  (n) => `class a${n} { static { var b${n} = 1 } }`,
  (n) => `try { throw ${value()} } catch (e) { var a${n} = e }`,
  () => `(log).push(${value()})`,
  () => `[log][0].push(${value()})`,
]

async function outcome(body, names, functions) {
  const realm = vm.createContext({ log: [], ...Object.fromEntries(names.map((name) => [name, undefined])) })
  for (const { name, text } of functions) realm[name] = vm.runInContext(`(${text})`, realm)
  const run = vm.runInContext(`(async (${HOOKS}) => {${body}\n})`, realm)
  return run({ hold: (held) => held, holdEach: (held) => held, lock() {} }).then(() => JSON.stringify(realm.log), (error) => error.name)
}

let compared = 0
while (compared < 150) {
  const parts = [0, 1, 2, 3].map((n) => pick(statements)(n) + pick([';', '\n', ' // note\n', ';\r\n']))
  const shown = [0, 1, 2, 3].flatMap((n) => [`a${n}`, `b${n}`]).map((name) => `typeof ${name} == 'undefined' || [typeof ${name}, ${name}]`)
  const code = `${parts.join('')};log.push(${shown})`
  const expected = await outcome(code, [], []).catch(() => undefined)
  if (expected?.startsWith('[')) { // else two statements ran into one
    const { body, names, functions } = rewrite(code)
    assert.equal(await outcome(body, names, functions), expected, code)
    assert.equal(body.split('\n').length, code.split('\n').length, code)
    compared++
  }
}
compared
