# What is particular to Ruby.
require "grkernel"
require "pathname"
require "stringio"
require "timeout"
require "tmpdir"

CU = GrKernel::CU
SOURCE = Pathname("kernels.cu")
INC = CU.buildkernel(SOURCE, "inc")

def same(got, expected) = got == expected || raise("got #{got.inspect}, not #{expected.inspect}")

def refused(kind, words = "")
  yield
rescue kind => e
  e.message.include?(words) ? e : raise
else
  raise "no #{kind}"
end

def arrays
  host = [*0...10]
  a = CU.array(host, "int")
  [2..5, 2...5, (7..), (..2), -3..-1, 1..-2, 4...4, (1..8).step(3), 8.step(0, -4), 9.step(3, -3)].each do |range|
    same a[range].to_a, host[range]
  end
  m = CU.DeviceArray("float", 2, 3, order: "F")
  m[0.., 2] = 7
  m[1, 0] = 1/2r
  m[0][1] = 3
  same [m.to_a, m.map(&:sum), m[-1][-1], m.size], [[[0, 3, 7], [0.5, 0, 7]], [10, 7.5], 7, 2]
  same m.copy_to(bytes = +"é").then { bytes.unpack("e*") }, [0, 0.5, 3, 0, 7, 7]
  m[1].copyFrom([4, 5].pack("e*"), 2).copyTo(copied = [1] * 9)
  same copied, [4, 5, 7]
  same a.dup.copyFrom([9] * 10).then { a.first(2) }, [0, 1]
  same CU.DeviceArray.map("int", 1..3).to_a, [1, 2, 3]
  same CU.array([1.5, 2i], "complex64").to_a, [1.5, 2i]
  refused(GrKernel::ArgumentError, "holds 2") { a.copyFrom([1, 2]) }
  refused(GrKernel::ArgumentError, "whole number of int32") { a.copyFrom("abcde") }
  refused(GrKernel::ArgumentError, "11") { a.copyTo([], 11) }
  refused(GrKernel::ArgumentError, "nested") { CU.array([].tap { |loop| loop << loop }) }
  refused(GrKernel::ArgumentError, "Proc") { CU.array(-> {}) }
  refused(IndexError) { m[2][0] }
  same [m.freeze[0][1], a.freeze[3]], [3, 3]
end

def objects
  a = CU.array([1], "int")
  graph = CU.capture { |captured| captured.tap { INC.over(1).call(a, 1) } }
  refused(ZeroDivisionError) { CU.capture { 1 / 0 } }
  same a[0], 1
  graph.call
  same CU.getdevice(0).use { Thread.new { a[0] }.value }, 2
  other = nil
  CU.capture do
    other = Thread.new { INC.over(1).call(a, 1) }
    other.join(0.1)
  end
  other.join
  same a[0], 3
  built = CU.buildmodule("template <int N> __global__ void put(int* a) { *a = N + M; }", defines: { M: 2 })
  built["put<4>"].call(1, 1, shared_bytes: 8).call(a)
  same [a[0], [INC].flatten.size, CU.respond_to?(:array), CU.device == CU.device], [6, 1, true, true]
  refused(NoMethodError, "nothing") { CU.nothing }
  same refused(GrKernel::CompileError) { CU.buildkernel("__global__ void f() { x; }") }.log.include?("undefined"), true
end

def text
  Dir.mktmpdir do |folder|
    (path = Pathname(folder) / "déjà vu.cu").write('__global__ void say() { printf("é\n"); }')
    $stdout = StringIO.new(+"")
    [path, path.read, path.read(encoding: "UTF-8").encode("ISO-8859-1")].each { |source| CU.buildkernel(source).call(1, 1).call }
    same $stdout.string.b, "é\n".b * 3
  ensure
    $stdout = STDOUT
  end
end

def threads
  a = CU.DeviceArray("int", 5)
  1.upto(4).map { |own| Thread.new { 200.times { (a[own] += 1) && INC.call(1, 1).call(a, 1) && Thread.pass } } }.each(&:join)
  same a.to_a, [800, 200, 200, 200, 200]

  spin = CU.buildkernel(SOURCE, "spin").call(1, 1)
  spin.call(a, 800)
  refused(Timeout::Error) { Timeout.timeout(0.3) { spin.call(a, -1) } }
  large = CU.DeviceArray("char", 3 << 20)
  bytes = "\1" * large.size
  60.times do |round| # Wherever the exception strikes, the next call gets its own reply.
    refused(Timeout::Error) { Timeout.timeout(0.0002 * (round + 1)) { loop { round.odd? ? a.to_a : large.copyFrom(bytes).copyTo(+"") } } }
    a[2] = round
    same a[1..][1], round
  end
  50.times do |round| # Also just as the thread that writes a long frame has been made.
    strike = TracePoint.new(:c_return) do |call|
      next unless call.self == Thread && call.method_id == :new

      strike.disable
      Thread.current.raise(Timeout::Error)
    end
    strike.enable
    refused(Timeout::Error) { large.copyFrom(bytes) }
    Thread.pass
    a[2] = round
    same a[1..][1], round
  end
end

def processes
  a = CU.array([1], "int")
  a[0] = 5
  child = fork do
    refused(GrKernel::ConnectionError, "fork") { a[0] = 6 }
    refused(GrKernel::ConnectionError, "fork") { CU.array(a) }
    same CU.array([7]).to_a, [7]
  end
  same [Process.wait2(child).last.success?, a.to_a], [true, [5]]
  refused(GrKernel::ConnectionError, "SIGSEGV") { CU.bind("./host.so", "crash(): void").call }
  refused(GrKernel::ConnectionError, "has ended") { a[0] }
  same CU.array([8]).to_a, [8]
  spin = CU.buildkernel(SOURCE, "spin").call(1, 1)
  spin.call(a = CU.DeviceArray("int", 2), 0)
  waiting = Thread.new { refused(GrKernel::ConnectionError, "closed") { spin.call(a, 1) } }
  Thread.pass until waiting.stop?
  GrKernel.close
  waiting.join
  Process.waitall
end

%i[arrays objects text threads processes].each { |part| send(part) }
puts "done"
