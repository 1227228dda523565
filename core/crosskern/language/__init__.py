"""Reads a kernel, which is a Python function, into the IR of `ir/code.py`.

The reader walks the function's syntax tree. What is known at compile time is an ordinary Python value, and
Python evaluates it. What depends on data is a `Number`, whose operators write the IR.
"""
