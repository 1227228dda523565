"""A module per primitive: a function that plans its step, and the kernel that runs it.

The general kernel is the tuned one with a single lane, and with all sizes and strides passed as data.
"""
