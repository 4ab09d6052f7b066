"""tydiff beside PyTorch eager and `jax.jit`. Run `python -m benchmarks --help` from the repository's root."""
