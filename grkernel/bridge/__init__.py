"""The child process through which other languages use grkernel. See docs/protocol.md."""
