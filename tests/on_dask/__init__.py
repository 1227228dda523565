"""A model maps lazily over the blocks of Dask arrays, and gives what one process gives or refuses."""
