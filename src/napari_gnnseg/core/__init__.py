"""Arrays, axes, blocks, threads and devices. It knows no files and no models."""
