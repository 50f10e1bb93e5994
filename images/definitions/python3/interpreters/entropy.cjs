// Node's crypto draws from a generator in the process, which a fork of the session copies. This makes
// its random values come from the system. Node's own functions still run first, to check the arguments.
'use strict'
const { Buffer } = require('node:buffer')
const crypto = require('node:crypto')
const { openSync, readSync } = require('node:fs')
const { syncBuiltinESMExports } = require('node:module')

const source = openSync('/dev/urandom', 'r')

// fill counts in the target's elements, as randomFill does.
function fill(target, offset = 0, size = undefined) {
  const unit = target.BYTES_PER_ELEMENT ?? 1
  const whole = target.buffer ? Buffer.from(target.buffer, target.byteOffset, target.byteLength) : Buffer.from(target)
  const bytes = whole.subarray(offset * unit).subarray(0, size === undefined ? undefined : size * unit)
  for (let at = 0; at < bytes.length;) at += readSync(source, bytes, at, bytes.length - at, null)
  return target
}

function integerBetween(min, max) {
  const range = max - min
  for (;;) { // the last, partial round of the range would favour its start
    const drawn = fill(Buffer.alloc(6)).readUIntBE(0, 6)
    if (drawn < 2 ** 48 - (2 ** 48 % range)) return min + (drawn % range)
  }
}

// uuidLike keeps the version, the variant, and the time that version 7 begins with.
function uuidLike(uuid) {
  const digits = fill(Buffer.alloc(18)).toString('hex')
  const from = uuid[14] === '7' ? 15 : 0
  return uuid.replace(/\w/g, (digit, at) => at < from || at === 14 ? digit : at === 19 ? '89ab'[`0x${digits[at]}` & 3] : digits[at])
}

// redraw passes a function's value, whether returned or given to a callback, through draw(value, ...arguments).
function redraw(holder, name, draw, takesCallback = false) {
  const stock = holder[name]
  if (!stock) return
  holder[name] = {
    [name](...given) {
      const at = takesCallback ? given.findIndex((argument) => typeof argument === 'function') : -1
      if (at < 0) return draw(stock.apply(this, given), ...given)
      const [before, callback] = [given.slice(0, at), given[at]]
      return stock.call(this, ...before, (error, value) => error ? callback(error) : callback(error, draw(value, ...before)))
    },
  }[name]
}

const refill = (target) => fill(target)
const refillPart = (target, _, offset, size) => fill(target, offset, size)
redraw(crypto, 'randomBytes', refill, true)
redraw(crypto, 'randomFill', refillPart, true)
redraw(crypto, 'randomFillSync', refillPart)
redraw(crypto, 'randomInt', (_, first, second) => second === undefined ? integerBetween(0, first) : integerBetween(first, second), true)
redraw(crypto, 'randomUUID', uuidLike)
redraw(crypto, 'randomUUIDv7', uuidLike)
redraw(Object.getPrototypeOf(crypto.webcrypto), 'randomUUID', uuidLike)
redraw(Object.getPrototypeOf(crypto.webcrypto), 'getRandomValues', refill)
for (const alias of ['pseudoRandomBytes', 'prng', 'rng']) {
  if (alias in crypto) crypto[alias] = crypto.randomBytes
}
syncBuiltinESMExports()
