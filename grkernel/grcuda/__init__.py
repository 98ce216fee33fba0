"""What grCUDA's programs expect beyond arrays and kernels: a thin layer over the runtime."""
