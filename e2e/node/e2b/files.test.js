// Results, files and streams of input, through E2B's unmodified SDK.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'

import { FileNotFoundError, NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter'

import { eventually, HOUR_MS, run } from './support.js'

let box
before(async () => {
  box = await Sandbox.create({ timeoutMs: HOUR_MS })
  await run(box, 'import datetime, matplotlib.pyplot as plt, numpy as np; plt.rcParams["figure.dpi"] = 20')
})
after(() => box?.kill())

const chartOf = async (code) => (await run(box, `${code}\nplt.show()`)).results[0].chart

test('a line has its points, ticks, scales and units', async () => {
  const chart = await chartOf(`
plt.plot([datetime.date(2024, 1, d) for d in (1, 2, 3)], [1, np.nan, 100])
plt.gca().set(yscale="log", xlabel="Day", ylabel="Mass [kg]", title="Growth", xticks=[datetime.date(2024, 1, 2)])
plt.yticks([1, 100], ["few", "many"])`)
  assert.deepEqual(chart, {
    type: 'line', title: 'Growth',
    x_label: 'Day', x_unit: null, x_scale: 'datetime', x_ticks: ['2024-01-02T00:00:00Z'], x_tick_labels: ['2024-01-02'],
    y_label: 'Mass [kg]', y_unit: 'kg', y_scale: 'log', y_ticks: [1, 100], y_tick_labels: ['few', 'many'],
    elements: [{ label: 'Line 0', points: [['2024-01-01T00:00:00Z', 1], ['2024-01-03T00:00:00Z', 100]] }],
  })
})

test('a figure of several panels is a superchart', async () => {
  const chart = await chartOf(`
figure, (bar, pie, box, other) = plt.subplots(1, 4)
figure.suptitle("All")
bar.barh(["a", "b"], [3, 4], label="sold"); bar.set(xlabel="Price (EUR)", ylabel="Shop")
pie.pie([9, 1], labels=["yes", "no"], startangle=90)
box.boxplot([[1, 2, 3, 4, 50]], tick_labels=["c"])
other.imshow([[1]]); other.set_title("Picture")`)
  const unlabelled = { title: null, x_label: null, x_unit: null, y_label: null, y_unit: null }
  assert.deepEqual(chart, {
    type: 'superchart', title: 'All', elements: [
      {
        ...unlabelled, type: 'bar', x_label: 'Shop', y_label: 'Price (EUR)', y_unit: 'EUR',
        elements: [{ label: 'a', group: 'sold', value: 3 }, { label: 'b', group: 'sold', value: 4 }],
      },
      { type: 'pie', title: null, elements: [{ label: 'yes', angle: 324, radius: 1 }, { label: 'no', angle: 36, radius: 1 }] },
      {
        ...unlabelled, type: 'box_and_whisker',
        elements: [{ label: 'c', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] }],
      },
      { type: 'unknown', title: 'Picture', elements: [] },
    ],
  })
  const mixed = await chartOf('plt.scatter([1], [2]); plt.plot([0, 1], [0, 2])')
  assert.deepEqual(mixed.elements.map((one) => one.type), ['line', 'scatter'])
})

test('a dict or list has json, and a picture is shown', async () => {
  const [value] = (await run(box, '{"a": (1, 2.5), 3: np.arange(2), "é": None}')).results
  assert.deepEqual(value.json, { a: [1, 2.5], 3: [0, 1], é: null })
  assert.deepEqual([value.formats(), value.raw.extra], [['json'], undefined])
  assert.equal((await run(box, '[object()]')).results[0].json, undefined)
  const shown = await run(box, 'from PIL import Image\nImage.new("RGB", (2, 2)).show()')
  assert.ok(shown.results[0].png)
})

test('entries have metadata, and links their whole target', async () => {
  const written = await box.files.write([{ path: 'm/a', data: 'a' }, { path: 'm/b', data: 'b' }], { metadata: { Owner: 'me, too' } })
  assert.deepEqual(written.map((file) => file.metadata), [{ owner: 'me, too' }, { owner: 'me, too' }])
  assert.equal((await box.files.write('m/b', 'again', { gzip: true })).metadata, undefined)
  await assert.rejects(box.files.write('m/b', 'x', { metadata: { big: 'x'.repeat(5000) } }), /4096 bytes/)
  await box.commands.run('cd m; ln -s a c; ln -s c d; ln -s ../absent e')
  assert.deepEqual((await box.files.list('m')).map((entry) => [entry.type, entry.metadata?.owner, entry.symlinkTarget]), [
    ['file', 'me, too', undefined], ['file', undefined, undefined],
    ['symlink', 'me, too', '/home/user/m/a'], ['symlink', 'me, too', '/home/user/m/a'], ['symlink', undefined, '/home/user/absent'],
  ])
})

test('a stream of input feeds a command, and tells at once of one that is gone', async () => {
  const cat = await box.commands.run('cat', { background: true, stdin: true })
  const input = box.commands.streamInput(cat.pid)
  await input.send('one ')
  await eventually(() => cat.stdout === 'one ')
  await input.send('x'.repeat(1 << 20))
  await input.close()
  await box.commands.sendStdin(cat.pid, '!')
  await box.commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, `one ${'x'.repeat(1 << 20)}!`)
  const late = box.commands.streamInput(cat.pid)
  await eventually(() => late.send('x').then(() => false, (error) => error instanceof NotFoundError))
})

test('a watch sees uploads and commands, and ends with its sandbox', async () => {
  await assert.rejects(box.files.watchDir('absent', () => {}), FileNotFoundError)
  await box.files.makeDir('w/deep')
  const events = []
  let ended
  await box.files.watchDir('w', (event) => events.push(event), {
    recursive: true, includeEntry: true, allowNetworkMounts: true, timeoutMs: 0, onExit: (error) => { ended = error },
  })
  await box.files.write('w/deep/a', 'abc')
  await eventually(() => events.length === 2)
  await box.commands.run('cd w; chmod +x deep/a; mv deep/a b; rm b')
  await eventually(() => events.at(-1).type === 'remove')
  assert.deepEqual(events.map((event) => `${event.type} ${event.name}`), [
    'create deep/a', 'write deep/a', 'chmod deep/a', 'rename deep/a', 'create b', 'remove b',
  ])
  assert.deepEqual([events[1].entry.path, events[1].entry.size], ['/home/user/w/deep/a', 3])
  await box.kill()
  await eventually(() => ended)
  assert.ok(ended instanceof TimeoutError, ended)
  assert.match(ended.message, /the sandbox was killed/)
})
