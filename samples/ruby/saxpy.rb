# y = 2 x + y. Run it with `grkernel run saxpy.rb`, or with `ruby` where the gem is installed.
require "grkernel"

cu = GrKernel::CU
saxpy = cu.buildkernel(<<~CUDA)
  __global__ void saxpy(float a, const float* x, float* y, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] += a * x[i];
  }
CUDA

n = 1000
x = cu.DeviceArray("float", n)
n.times { |i| x[i] = i }
y = cu.array([1] * n, "float")

saxpy.call(4, 256).call(2, x, y, n)
puts "y[999] = #{y[999].round}"
