# __init__.py says what is measured.
require "grkernel"

def peer(command, mode) = IO.popen(command, mode).tap { |pipe| pipe.nonblock = false }

def time(name, count)
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  yield
  puts "#{name} #{(Process.clock_gettime(Process::CLOCK_MONOTONIC) - start) / count}"
end

CALLS = 1000
ELEMENTS = 1_000_000
cu = GrKernel::CU
echo = peer("cat", "r+b")
sink = peer("cat >/dev/null", "wb")
source = peer("cat /dev/zero 2>/dev/null", "rb")
message = "\0" * 32
put = cu.buildkernel("__global__ void put(int* a, int i) { a[0] = i; }")
target = cu.DeviceArray("int", 1)
elements = cu.DeviceArray("float", ELEMENTS)
data = [1].pack("e") * (16 << 20)
buffer = "\0".b * data.bytesize
bulk = cu.DeviceArray("float", 16 << 20)

3.times do
  time("round_trip", CALLS) do
    CALLS.times do
      echo.write(message)
      echo.read(32)
    end
  end
  time("launch", CALLS) { CALLS.times { |i| put.call(1, 1).call(target, i) } }
  sum = 0
  time("element", 2 * ELEMENTS) do
    ELEMENTS.times { |i| elements[i] = i }
    cu.synchronize
    ELEMENTS.times { |i| sum += elements[i] }
  end
  raise "wrong results" unless target[0] == CALLS - 1 && sum == ELEMENTS * (ELEMENTS - 1) / 2

  time("pipe_in", 1) { sink.write(data) }
  time("copy_in", 1) { bulk.copyFrom(data) }
  time("pipe_out", 1) { source.read(data.bytesize, buffer) }
  time("copy_out", 1) { bulk.copyTo(buffer) }
  raise "wrong copy" unless buffer == data
end
