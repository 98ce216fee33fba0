# ../test_stores.py says what this does.
require "grkernel"

def written(value) = value.is_a?(Float) ? [value].pack("G").unpack1("H*") : { true => 1, false => 0 }.fetch(value, value)

arrays = Hash.new { |known, dtype| known[dtype] = GrKernel::CU.DeviceArray(dtype, 3) }
File.foreach("stores.txt") do |line|
  dtype, kind, text = line.split
  array = arrays[dtype]
  array[1] = kind == "i" ? Integer(text) : [text].pack("H*").unpack1("G")
  cached = array[1]
  GrKernel::CU.synchronize
  puts "#{written(cached)} #{written(array[1])}"
rescue GrKernel::ArgumentError
  puts "refused"
end
