"""Compiled layers for inference on a CPU in float32. The networks reach them through `napari_gnnseg.models.layers`.

All take C-contiguous arrays (N, Y, X, C), release the GIL, and do a given range of the work, so threads can share it.
"""
