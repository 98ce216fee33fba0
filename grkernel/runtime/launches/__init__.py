"""From `kernel(grid, block)(arguments)` to checked bytes for a device."""
