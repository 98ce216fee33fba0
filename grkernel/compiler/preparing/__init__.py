"""What is learned from a source's text, and taken out of it, before NVRTC sees it."""
