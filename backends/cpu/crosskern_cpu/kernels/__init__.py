"""Each module has kernels, and the functions that plan their steps.

A general kernel is a tuned one with a single lane, and with all strides passed as data. Those of
unrolled_window.py and winograd.py have no general form: window.py and product.py stand in for them.
"""
