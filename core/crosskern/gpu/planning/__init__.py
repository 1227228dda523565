"""How each primitive is laid out over threads. A `Dispatch` names the template, and gives it its sizes."""
