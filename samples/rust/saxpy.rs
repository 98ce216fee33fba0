//! y = 2 x + y. Make this the `main.rs` of a package that depends on `hosts/rust`.

use grkernel::{args, Runtime};

const SOURCE: &str = "
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}";

fn main() -> grkernel::Result<()> {
    let cu = Runtime::start()?;
    let saxpy = cu.buildkernel(SOURCE, "saxpy")?;

    let n = 1000;
    let x = cu.device_array::<f32>(&[n])?;
    for i in 0..n {
        x.set(i, i)?;
    }
    let y = cu.array(&vec![1f32; n])?;

    saxpy.launcher(4, 256).launch(args![2.0, &x, &y, n])?;
    println!("y[999] = {}", y.get(999)?);
    Ok(())
}
