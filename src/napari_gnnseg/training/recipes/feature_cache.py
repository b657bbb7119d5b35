"""The encoder's features of training views, computed once where the encoder is frozen."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.store import write_tensors
from napari_gnnseg.training.recipes.views import View, Views


class EncodedViews:
    """Views with their features. With ``cached_passes``, that many passes repeat, and are kept in ``folder``."""

    def __init__(self, views: Views, model: Model, folder: Path, cached_passes: int) -> None:
        self._views, self.model, self._folder = views, model, folder
        self.cached = cached_passes * views.per_pass
        self.per_pass = views.per_pass

    def __getitem__(self, index: int) -> tuple[View, Tensor, list[Tensor]]:
        """A view, the encoder's input and the encoder's levels."""
        if self.cached:
            index %= self.cached
        view = self._views[index]
        image = self.model.prepare(view.picture)
        if not self.cached:
            return view, image, self._encode(image)
        path = self._folder / f"{index}.safetensors"
        if not path.exists():
            levels = {str(i): x.permute(0, 2, 3, 1) for i, x in enumerate(self._encode(image))}
            write_tensors(path, levels)
        stored = load_file(path)
        return view, image, [stored[str(i)].to(image.device).permute(0, 3, 1, 2) for i in range(len(stored))]

    def _encode(self, image: Tensor) -> list[Tensor]:
        with fast_precision(image.device):
            return self.model.encoder(image)
