// __init__.py says what is measured.
const { execFileSync, spawn } = require('node:child_process')
const fs = require('node:fs')
const path = require('node:path')
const { CU: cu } = require('grkernel')

/** Starts a shell command on two pipes, and gives our ends. */
function peer(name, command) {
  const [input, output] = ['in', 'out'].map((end) => path.join(__dirname, `${name}.${end}`))
  for (const end of [input, output]) fs.rmSync(end, { force: true })
  execFileSync('mkfifo', [input, output])
  spawn('sh', ['-c', `exec <"$0" >"$1"; exec ${command}`, input, output], { stdio: 'ignore' }).unref()
  return { input: fs.openSync(input, 'w'), output: fs.openSync(output, 'r') }
}

function time(name, count, action) {
  const start = process.hrtime.bigint()
  action()
  console.log(name, Number(process.hrtime.bigint() - start) / 1e9 / count)
}

const CALLS = 3000
const ELEMENTS = 1e6
const [echo, sink, source] = [['echo', 'cat'], ['sink', 'cat >/dev/null'], ['source', 'cat /dev/zero']]
  .map((each) => peer(...each))
const message = Buffer.alloc(32)
const put = cu.buildkernel('__global__ void put(int* a, int i) { a[0] = i; }')
const target = cu.DeviceArray('int', 1)
const elements = cu.DeviceArray('float', ELEMENTS)
const data = new Float32Array(16 << 20).fill(1)
const bytes = new Uint8Array(data.buffer)
const bulk = cu.DeviceArray('float', data.length)

for (let round = 0; round < 5; round++) {
  time('round_trip', CALLS, () => {
    for (let i = 0; i < CALLS; i++) {
      fs.writeSync(echo.input, message)
      fs.readSync(echo.output, message)
    }
  })
  time('launch', CALLS, () => {
    for (let i = 0; i < CALLS; i++) put(1, 1)(target, i)
  })
  let sum = 0
  time('element', 2 * ELEMENTS, () => {
    for (let i = 0; i < ELEMENTS; i++) elements[i] = i
    cu.synchronize()
    for (let i = 0; i < ELEMENTS; i++) sum += elements[i]
  })
  if (target[0] !== CALLS - 1 || sum !== (ELEMENTS * (ELEMENTS - 1)) / 2) throw new Error('wrong results')
  time('pipe_in', 1, () => {
    for (let at = 0; at < bytes.length;) at += fs.writeSync(sink.input, bytes, at)
  })
  time('copy_in', 1, () => bulk.copyFrom(data))
  time('pipe_out', 1, () => {
    for (let at = 0; at < bytes.length;) at += fs.readSync(source.output, bytes, at, bytes.length - at)
  })
  time('copy_out', 1, () => bulk.copyTo(data))
  if (data.at(-1) !== 1) throw new Error('wrong copy')
}
