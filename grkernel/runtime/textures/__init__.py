"""`Texture`, its formats, and its use as an argument."""
