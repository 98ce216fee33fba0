"""What a device must offer. The runtime knows devices through this alone."""
