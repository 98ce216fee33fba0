# y = 2 x + y. Run it with `grkernel run saxpy.R`, or with `Rscript` where the package is installed.
library(grkernel)

saxpy <- CU$buildkernel("
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}")

n <- 1000
x <- CU$DeviceArray("float", n)
for (i in 1:n) x[i] <- i - 1
y <- as_device_array(rep(1, n), "float")

saxpy(4, 256)(2, x, y, n)
cat("y[999] = ", y[1000], "\n", sep = "") # The kernel counts from 0, and R from 1.
