// The interpreter of small_kernel.py for JavaScript and TypeScript.
'use strict'
const { Buffer } = require('node:buffer')
const { spawnSync } = require('node:child_process')
const fs = require('node:fs')
const { createRequire, SourceMap } = require('node:module')
const net = require('node:net')
const path = require('node:path')
const process = require('node:process')
const readline = require('node:readline')
const { pathToFileURL } = require('node:url')
const util = require('node:util')
const vm = require('node:vm')
const { Worker } = require('node:worker_threads')
const { HOOKS, rewrite } = require('./rewrite.cjs')
require('./entropy.cjs')

// Cells may take any global's name for themselves.
const { JSON, Promise, Object, Atomics, Function, Symbol } = globalThis
const [language, ...descriptors] = process.argv.splice(2)
const [requests, events, nudges] = descriptors.map(Number)
const isTypeScript = language === 'typescript'
const NEVER = new Promise(() => {})
const sourceMaps = new Map() // by a cell's name
const running = new Int32Array(new SharedArrayBuffer(4))
let current // the running cell

function emit(event) {
  fs.writeFileSync(events, `\n${JSON.stringify(event)}\n`)
}

function define(name, value) {
  Object.defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true })
}

function lock(names) {
  for (const name of names) {
    const value = globalThis[name]
    const set = () => { throw new TypeError('Assignment to constant variable.') }
    Object.defineProperty(globalThis, name, { get: () => value, set, enumerable: true, configurable: true })
  }
}

function withoutTypes(code, name) {
  const options = ['--loader=ts', '--charset=utf8', '--sourcemap=inline', '--sources-content=false', '--log-level=error', '--color=false',
    `--sourcefile=${name}`, '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}'] // a later cell may use an import
  const { error, status, stdout, stderr } = spawnSync('/usr/bin/esbuild', options, { input: code, encoding: 'utf8', maxBuffer: Infinity, env: { GOMAXPROCS: '1' } })
  if (error) throw error
  if (status !== 0) throw Object.assign(new SyntaxError(/\[ERROR\] (.*)/.exec(stderr)?.[1] ?? stderr), { stack: stderr.trim() })
  const at = stdout.lastIndexOf('//# sourceMappingURL=')
  sourceMaps.set(name, new SourceMap(JSON.parse(Buffer.from(stdout.slice(stdout.lastIndexOf(',') + 1), 'base64'))))
  return stdout.slice(0, at)
}

function prepare(code, name) {
  if (isTypeScript) code = withoutTypes(code, name)
  try {
    return rewrite(code)
  } catch (error) {
    if (error.loc) error.stack = `${name}:${error.loc.line}\n${code.split('\n')[error.loc.line - 1]}\n${' '.repeat(error.loc.column)}^\n${error}`
    throw error
  }
}

async function bind({ source, attributes, bindings }, load) {
  const module = await load(source, attributes).catch((error) => {
    if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error
    try { // only require looks in NODE_PATH and the system's folders
      return load(createRequire(path.join(process.cwd(), 'cell')).resolve(source), attributes)
    } catch {
      throw error
    }
  })
  for (const [local, exported] of bindings) {
    const holder = exported in module ? module : Object(module.default) // not all of CommonJS's names are detected
    if (exported === null) define(local, module)
    else if (exported in holder) define(local, holder[exported])
    else if (!isTypeScript) throw new SyntaxError(`The module '${source}' has no export named '${exported}'`) // else it may be a type
  }
}

async function evaluate(cell) {
  const name = `cell-${cell.number}.${isTypeScript ? 'ts' : 'js'}`
  const filename = path.join(process.cwd(), name)
  const { body, names, imports, functions, isStrict } = prepare(cell.code, name)
  const compile = (text, where) => vm.runInThisContext(`${isStrict ? '"use strict";' : ''}${text}`, {
    filename, displayErrors: false, importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER, ...where,
  })
  // An interrupted cell must not go on when what it waited for comes.
  const hold = (value) => Promise.resolve(value).finally(() => current === cell || NEVER)
  const holdEach = (iterable) => {
    if (!(iterable?.[Symbol.asyncIterator] ?? iterable?.[Symbol.iterator])) throw new TypeError(`${util.inspect(iterable, { depth: 0 })} is not async iterable`)
    const items = (async function* () { yield* iterable })()
    return { [Symbol.asyncIterator]: () => ({ next: () => hold(items.next()), return: () => hold(items.return()) }) }
  }
  const hooks = { hold, holdEach, lock, meta: { url: pathToFileURL(filename).href, filename, dirname: path.dirname(filename) } }
  const run = compile(`(async (${HOOKS}) => {\n${body}\n})`, { lineOffset: -1 })
  for (const wanted of imports) await hold(bind(wanted, compile('(source, attributes) => import(source, { with: attributes })')))
  for (const name of names) define(name, globalThis[name])
  for (const { name, start, text, source } of functions) {
    const head = `(${HOOKS}) => ${name} = ` // which also names it
    keepSource(compile(head + text, { lineOffset: start.line - 1, columnOffset: start.column - head.length })(hooks), source)
  }
  return run(hooks)
}

// keepSource makes a function's text what the cell wrote, since code sends such text to workers and pages.
function keepSource(made, source) {
  const toString = function () { return this === made ? source : Function.prototype.toString.call(this) }
  Object.defineProperty(made, 'toString', { value: toString, writable: true, configurable: true })
}

function describe(thrown) {
  if (!util.types.isNativeError(thrown) && !(thrown instanceof Error)) {
    return { ename: 'Error', evalue: util.format('%s', thrown), traceback: [`Uncaught ${util.inspect(thrown)}`] }
  }
  const toSource = (whole, name, line, column) => {
    const place = sourceMaps.get(name)?.findEntry(line - 1, column - 1)
    return place?.originalLine === undefined ? `${name}:${line}:${column}` : `${name}:${place.originalLine + 1}:${place.originalColumn + 1}`
  }
  const lines = `${thrown.stack ?? thrown}`.split('\n').filter((line) => !/^\s+at /.test(line) || !(line.includes(__dirname) || /[ (]node:/.test(line)))
  const traceback = lines.map((line) => /^\s+at /.test(line) ? line.replace(/[^\s(]*\/(cell-\d+\.[jt]s):(\d+):(\d+)/, toSource) : line)
  if (thrown.cause) traceback.push(`Caused by: ${thrown.cause}`)
  return { ename: `${thrown.name}`, evalue: `${thrown.message}`, traceback }
}

function finish(cell, error) {
  if (current !== cell) return
  current = undefined
  Atomics.store(running, 0, 0)
  for (const [name, value] of cell.earlierEnv) {
    if (value === undefined) delete process.env[name]
    else process.env[name] = value
  }
  emit({ type: 'done', number: cell.number, error })
}

async function execute(cell) {
  current = cell
  cell.earlierEnv = Object.entries(cell.env).map(([name]) => [name, process.env[name]])
  Object.assign(process.env, cell.env)
  Atomics.store(running, 0, 1)
  try {
    const value = await evaluate(cell)
    if (value !== undefined && current === cell) emit({ type: 'execute_result', data: { 'text/plain': util.inspect(value, { depth: 4, maxStringLength: null }) } })
    finish(cell)
  } catch (thrown) {
    finish(cell, describe(thrown))
  }
}

// V8's own generator can't be seeded again. This is sfc32, twice for 53 bits.
function reseed([a, b, c, counter]) {
  const next = () => {
    const result = (a + b + counter) | 0
    counter = (counter + 1) | 0
    ;[a, b, c] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + result) | 0]
    return result
  }
  Math.random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53
}

// Busy code never lets SIGINT's handler run. This thread ends such code, when it is nudged.
function watchForNudges() {
  const { running, nudges } = require('node:worker_threads').workerData
  new (require('node:net').Socket)({ fd: nudges, writable: false }).on('data', () => {
    if (Atomics.load(running, 0) === 0) return
    const session = new (require('node:inspector').Session)()
    session.connectToMainThread()
    session.post('Runtime.terminateExecution', () => session.disconnect())
  })
}

// display shows a value, or an object of MIME types, whose images may be bytes.
define('display', (value) => {
  const entries = Object.entries(Object(value))
  const isBundle = entries.length > 0 && entries.every(([type]) => /^(text|image|application)\/\S+$/.test(type))
  const encode = ([type, form]) => [type, form instanceof Uint8Array ? Buffer.from(form).toString('base64') : form]
  emit({ type: 'display_data', data: isBundle ? Object.fromEntries(entries.map(encode)) : { 'text/plain': util.inspect(value) } })
})
define('require', createRequire(path.join(process.cwd(), 'cell')))
define('module', { exports: {} })
define('exports', globalThis.module.exports)
define('__dirname', process.cwd())

for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true) // or output could come after its cell
process.on('uncaughtException', (thrown) => process.stderr.write(`Uncaught, in the background: ${describe(thrown).traceback.join('\n')}\n`))
process.on('SIGINT', () => current && finish(current, { ename: 'Interrupted', evalue: 'The code was interrupted.', traceback: ['Interrupted: The code was interrupted.'] }))
new Worker(`(${watchForNudges})()`, { eval: true, execArgv: [], workerData: { running, nudges } }).unref()
readline.createInterface({ input: new net.Socket({ fd: requests, writable: false }) })
  .on('line', (line) => {
    const request = JSON.parse(line)
    if (request.seed) reseed(request.seed)
    else Promise.resolve(request).then(execute) // not within the reader, which ending the code would break
  })
  .on('close', () => process.exit())
emit({ type: 'ready' })
