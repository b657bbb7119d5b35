"""One module for each kind of file. `napari_gnnseg.files` chooses among them."""
