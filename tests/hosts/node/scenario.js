// A translation of ../scenario.py.
const fs = require('node:fs')
const grkernel = require('grkernel')

const cu = grkernel.CU
const SOURCE = fs.readFileSync('kernels.cu', 'utf8')
const MANY = 300000

const show = (label, ...values) => console.log([label, ...values.map(BigInt)].join(' '))

function refused(action, withMessage = true) {
  try {
    action()
    console.log('no error')
  } catch (error) {
    if (!(error instanceof grkernel[error.name]) || error instanceof grkernel.ConnectionError) throw error
    console.log(withMessage ? `${error.name}: ${error.message}` : error.name)
  }
}

const parts = {
  conformance() {
    const inc = cu.buildkernel(SOURCE, 'inc', 'pointer, sint32')
    const a = cu.DeviceArray('int', 100)
    for (let i = 0; i < a.length; i++) a[i] = i
    inc(1, 128)(a, 100)
    show('sum', a.reduce((sum, item) => sum + item))

    a[0] = -7
    inc(1, 128)(a, 100)
    a[1] = a[0]
    inc(1, 128)(a, 100)
    show('launches', a[0], a[1], a[2], inc.launchCount)

    const view = a.subarray(2, 9, 3)
    view[1] = 500
    a[8] = 800
    show('view', view.length, ...view, a[5])

    const number = cu.buildkernel(SOURCE, 'number')
    for (const [label, matrix] of [
      ['rows', grkernel.eval('float[2][3]')],
      ['columns', cu.DeviceArray('float', 2, 3, 'F')],
    ]) {
      matrix[1][0] = 100.5
      number(1, [3, 2])(matrix, 0.5)
      show(label, ...[...matrix].flatMap((row) => row.map((item) => 2 * item)))
    }

    const wide = cu.DeviceArray('long', 2)
    wide[0] = 9223372036854775807n
    cu.buildkernel(SOURCE, 'add_wide')(1, 1)(wide, -9007199254740993n, 18446744073709551613n)
    show('wide', wide[0], wide[1])

    const many = cu.DeviceArray('int', MANY)
    many[5] = 1
    many.copyFrom(Int32Array.from({ length: MANY }, (_, i) => i))
    for (let i = 0; i < MANY; i += 4099) many[i] += 1
    inc.over(MANY)(many, MANY)
    many[MANY - 1] = 0
    const copied = new Int32Array(MANY)
    many.copyTo(copied)
    show('copies', many[5], copied[4099], copied[MANY - 1], copied.reduce((sum, item) => sum + item))

    const say = cu.buildkernel(SOURCE, 'say')
    console.log('host 1')
    say(1, 1)(2)
    cu.synchronize()
    console.log('host 3')
    show(', result', cu.bind('./host.so', 'twice(n: sint32): sint32')(4))

    cu.bindkernel('inc.cubin', 'inc(a: inout pointer sint32, n: sint32)')(1, 1)(a, 1)
    cu.bindall('mine', 'inc.cubin', 'inc.nidl')
    cu.mine.inc(1, 1)(a, 1)
    show('bound', a[0])

    const [alpha, x, y] = [1, 2, 2].map((size) => cu.DeviceArray('float', size));
    [alpha[0], x[0], x[1], y[1]] = [2, 3, 4, 10]
    cu.BLAS.cublasSaxpy(2, alpha, x, 1, y, 1)
    show('saxpy', ...y)

    const device = cu.getdevice(0)
    show('devices', cu.getdevices().length > 0, device.id, device.properties.warpSize)

    cu.buildkernel(SOURCE, 'inc', 'pointer, uint64')
    refused(() => { a[3] = 2147483648 })
    refused(() => { a[3] = 0.5 })
    refused(() => { x[0] = 1e39 })
    show('unchanged', a[3], x[0])
    refused(() => a[100], false)
    refused(() => inc(1, 2048)(a, 100))
    refused(() => number(1, 1)(a, 0.5))
    refused(() => cu.buildkernel(SOURCE, 'inc(a: pointer sint32'))
    refused(() => cu.buildkernel('__global__ void f() { é; }'))
    a[0] = 1
    a.free()
    refused(() => { view[0] = 1 })
    refused(() => { inc(1, 1)(null, 1); cu.synchronize() }, false)
  },

  start() { show('started', cu.DeviceArray('int', 3).length) },

  crash() { cu.bind('./host.so', 'crash(): void')() },

  spin() {
    process.on('SIGINT', () => {})
    const kernel = cu.buildkernel(SOURCE, 'spin')
    const a = cu.DeviceArray('int', 2)
    kernel(1, 1)(a, 0)
    console.log('spinning')
    try {
      kernel(1, 1)(a, 1)
    } catch (error) {
      if (!(error instanceof grkernel.Interrupted)) throw error
      show('interrupted', a[1] !== 0)
    }
  },

  // Nothing calls the collector: the size of the arrays must be enough to rouse it.
  async collect() {
    const pause = () => fs.readSync(0, Buffer.alloc(1))
    parts.start()
    pause()
    for (let i = 0; i < 32; i++) {
      cu.DeviceArray('char', 64 << 20)[0] = 1
      await new Promise((resolve) => setTimeout(resolve, 1))
    }
    cu.synchronize()
    console.log('collected')
    pause()
  },
}

try {
  parts[process.argv[2]]()
} catch (error) {
  if (!(error instanceof grkernel.ConnectionError)) throw error
  console.log(`ConnectionError: ${error.message}`)
  process.exitCode = 3
}
