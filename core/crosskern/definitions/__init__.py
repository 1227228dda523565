"""Each operator, once: it checks and adjusts its attributes, and says which primitives compute it.

The operators are in `families`. The modules beside it are the machinery that they are written with.
"""
