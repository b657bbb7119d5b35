"""Reading images from arrays, napari layers and files, and writing results."""
