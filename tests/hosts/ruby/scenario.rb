# A translation of ../scenario.py.
require "grkernel"

CU = GrKernel::CU
SOURCE = File.read("kernels.cu")
MANY = 300_000

def show(label, *values)
  puts [label, *values.map { |value| { true => 1, false => 0 }.fetch(value) { value.to_i } }].join(" ")
end

def refused(with_message: true)
  yield
  puts "no error"
rescue GrKernel::Error, IndexError => e
  puts e.class.name.delete_prefix("GrKernel::") + (with_message ? ": #{e.message}" : "")
end

def conformance
  inc = CU.buildkernel(SOURCE, "inc", "pointer, sint32")
  a = CU.DeviceArray("int", 100)
  a.length.times { |i| a[i] = i }
  inc.call(1, 128).call(a, 100)
  show "sum", a.sum

  a[0] = -7
  inc.call(1, 128).call(a, 100)
  a[1] = a[0]
  inc.(1, 128).(a, 100)
  show "launches", a[0], a[1], a[2], inc.launchCount

  view = a[(2...9).step(3)]
  view[1] = 500
  a[8] = 800
  show "view", view.length, *view, a[5]

  number = CU.buildkernel(SOURCE, "number")
  { rows: GrKernel.eval("float[2][3]"), columns: CU.DeviceArray("float", 2, 3, "F") }.each do |label, matrix|
    matrix[1][0] = 100.5
    number.call(1, [3, 2]).call(matrix, 0.5)
    show label, *[0, 1].product([0, 1, 2]).map { |i, j| 2 * matrix[i][j] }
  end

  wide = CU.DeviceArray("long", 2)
  wide[0] = 9_223_372_036_854_775_807
  CU.buildkernel(SOURCE, "add_wide").call(1, 1).call(wide, -9_007_199_254_740_993, 18_446_744_073_709_551_613)
  show "wide", wide[0], wide[1]

  many = CU.DeviceArray("int", MANY)
  many[5] = 1
  many.copyFrom([*0...MANY])
  0.step(MANY - 1, 4099) { |i| many[i] += 1 }
  inc.over(MANY).call(many, MANY)
  many[MANY - 1] = 0
  many.copyTo(copied = [])
  show "copies", many[5], copied[4099], copied[MANY - 1], copied.sum

  say = CU.buildkernel(SOURCE, "say")
  puts "host 1"
  say.call(1, 1).call(2)
  CU.synchronize
  puts "host 3"
  show ", result", CU.bind("./host.so", "twice(n: sint32): sint32").call(4)

  CU.bindkernel("inc.cubin", "inc(a: inout pointer sint32, n: sint32)").call(1, 1).call(a, 1)
  CU.bindall("mine", "inc.cubin", "inc.nidl")
  CU.mine.inc.call(1, 1).call(a, 1)
  show "bound", a[0]

  alpha, x, y = [1, 2, 2].map { |size| CU.DeviceArray("float", size) }
  alpha[0], x[0], x[1], y[1] = 2, 3, 4, 10
  CU.BLAS.cublasSaxpy(2, alpha, x, 1, y, 1)
  show "saxpy", *y

  device = CU.getdevice(0)
  show "devices", CU.getdevices.length > 0, device.id, device.properties.warpSize

  CU.buildkernel(SOURCE, "inc", "pointer, uint64")
  refused { a[3] = 2_147_483_648 }
  refused { a[3] = 0.5 }
  refused { x[0] = 1e39 }
  show "unchanged", a[3], x[0]
  refused(with_message: false) { a[100] }
  refused { inc.call(1, 2048).call(a, 100) }
  refused { number.call(1, 1).call(a, 0.5) }
  refused { CU.buildkernel(SOURCE, "inc(a: pointer sint32") }
  refused { CU.buildkernel("__global__ void f() { é; }") }
  a[0] = 1
  a.free
  refused { view[0] = 1 }
  refused(with_message: false) do
    inc.call(1, 1).call(nil, 1)
    CU.synchronize
  end
end

def start = show("started", CU.DeviceArray("int", 3).length)

def crash = CU.bind("./host.so", "crash(): void").call

def spin
  kernel = CU.buildkernel(SOURCE, "spin")
  a = CU.DeviceArray("int", 2)
  kernel.call(1, 1).call(a, 0)
  puts "spinning"
  $stdout.flush
  kernel.call(1, 1).call(a, 1)
rescue Interrupt
  show "interrupted", a[1] != 0
end

# Nothing calls the collector: the size of the arrays must be enough to rouse it.
def collect
  $stdout.sync = true
  start
  $stdin.gets
  32.times { CU.DeviceArray("char", 64 << 20)[0] = 1 }
  CU.synchronize
  puts "collected"
  $stdin.gets
end

begin
  send(ARGV[0])
rescue GrKernel::ConnectionError => e
  puts "ConnectionError: #{e.message}"
  exit 3
end
