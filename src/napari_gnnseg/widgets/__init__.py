"""napari's widgets. They call the public API and hold no algorithm."""
