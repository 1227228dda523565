"""The built-in GPU kernels, in the language of `crosskern.kernel` with the `extras`. They are read, not run.

Each takes the output, then the operands, and by name the options and sizes that `planning` gives it.
"""
