// A cell for the JavaScript context. draw gives one value from each of crypto's sources, and checks their shapes.
import assert from 'node:assert'
import { getRandomValues, randomBytes, randomFill, randomFillSync, randomInt, randomUUID } from 'node:crypto'
import { promisify } from 'node:util'

async function draw() {
  const hex = (view) => Buffer.from(view.buffer ?? view, view.byteOffset, view.byteLength).toString('hex')
  const uuids = [randomUUID(), crypto.randomUUID()]
  for (const uuid of uuids) assert.match(uuid, /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/)
  const parts = [randomFillSync(new Uint32Array(5), 1, 3), await promisify(randomFill)(new Uint32Array(5), 1, 3)].map(hex)
  for (const part of parts) assert.match(part, /^0{8}.{24}0{8}$/)
  assert.deepEqual(new Set(Array.from({ length: 200 }, () => randomInt(-1, 2))), new Set([-1, 0, 1]))
  assert.throws(() => randomBytes(-1), RangeError)
  const wholes = [randomBytes(16), await promisify(randomBytes)(16), randomFillSync(new ArrayBuffer(16)), getRandomValues(new Uint8Array(16)), crypto.getRandomValues(new BigInt64Array(2))]
  return [...uuids, ...parts, ...wholes.map(hex), randomInt(2 ** 47), await promisify(randomInt)(-(2 ** 47), 0)]
}
void await draw() // Node now holds a stock of bytes.
