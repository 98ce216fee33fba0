// y = 2 x + y. Run it with `grkernel run saxpy.js`, or with `node` where the package is installed.
const { CU: cu } = require('grkernel')

const saxpy = cu.buildkernel(`
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}`)

const n = 1000
const x = cu.DeviceArray('float', n)
for (let i = 0; i < n; i++) x[i] = i
const y = cu.array(new Float32Array(n).fill(1))

saxpy(4, 256)(2, x, y, n)
console.log(`y[999] = ${y[999]}`)
