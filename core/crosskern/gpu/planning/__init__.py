"""How each primitive is laid out over threads. A `Dispatch` names the kernel, and gives it its sizes."""
