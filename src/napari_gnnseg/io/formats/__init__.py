"""One module for each kind of file. `napari_gnnseg.io.registry` chooses among them."""
