"""`tune`: the search for a kernel's fastest block and compile-time constants."""
