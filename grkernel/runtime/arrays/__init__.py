"""`DeviceArray`: its elements and views, and the storage that keeps host and device coherent."""
