"""Arrays, kernels and launches, over any device that meets the `contract`."""
