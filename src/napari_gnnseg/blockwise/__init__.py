"""Segmenting what does not fit in memory, block by block, on this machine's cores or on a Dask cluster."""
