"""napari's reader, writer and sample data, which need no Qt."""
