"""The ops, a file to a family. An op checks its operands and calls kernels; a kernel's `rule` makes its closure."""
