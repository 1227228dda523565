"""What core and the backends share: sizes, views, expressions, primitives, graphs, the backend interface."""
