"""The array functions, which run inside `jit` and know nothing of text, and their primitives."""
