"""Training views with their encoder features, which are kept on disk if the encoder is frozen."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.store import write_tensors
from napari_gnnseg.training.recipes.views import View, Views

STATISTICS_IMAGES = 100
"""The mean, spread and PCA of the encoder's features are measured on at most this many images."""


class FeatureCache:
    """A folder with one file of tensors for each index, which is computed when it is first asked for."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder = model, folder

    def _load(self, index: int, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        path = self._folder / f"{index}.safetensors"
        if not path.exists():
            write_tensors(path, compute())
        return load_file(path)

    def _pack(self, levels: list[Tensor], prefix: str = "") -> dict[str, Tensor]:
        """Name the encoder's levels for storage, with the channels last as they are in memory."""
        return {f"{prefix}{number}": level.permute(0, 2, 3, 1) for number, level in enumerate(levels)}

    def _unpack(self, stored: dict[str, Tensor], prefix: str = "") -> list[Tensor]:
        numbers = range(len(self.model.encoder.channels))
        return [stored[f"{prefix}{number}"].to(self.model.device).permute(0, 3, 1, 2) for number in numbers]


class EncodedViews(FeatureCache):
    """Views with their features. If ``cached_passes`` is not 0, that many passes are kept on disk and repeat."""

    def __init__(self, views: Views, model: Model, folder: Path, cached_passes: int) -> None:
        super().__init__(model, folder)
        self._views, self.per_pass = views, views.per_pass
        self.cached = cached_passes * views.per_pass

    def __getitem__(self, index: int) -> tuple[View, Tensor, list[Tensor]]:
        """Return a view, the encoder's input and the encoder's levels."""
        if self.cached:
            index %= self.cached
        view = self._views[index]
        image = self.model.prepare(view.picture)
        if not self.cached:
            return view, image, self._encode(image)
        return view, image, self._unpack(self._load(index, lambda: self._pack(self._encode(image))))

    def _encode(self, image: Tensor) -> list[Tensor]:
        with fast_precision(image.device):
            return self.model.encoder(image)


@torch.no_grad()
def fit_statistics(model: Model, images: Iterable[list[Tensor]], *, moments: bool = True, pca: bool = True) -> None:
    """Fit the decoder's input layers to the encoder's levels for some ``images``, at about 150 positions in each."""

    def sample(level: Tensor) -> Tensor:
        step = max(level[0, 0].numel() // 150, 1) | 1  # An odd step does not keep to the same columns.
        return level[0].flatten(1)[:, ::step].T.float()

    by_image = [[sample(level) for level in levels] for levels in images]
    for layer, parts in zip(model.pixels.inputs, zip(*by_image, strict=True), strict=True):
        if moments:
            layer.fit_moments(torch.cat(parts))
        if pca:
            layer.fit_pca(torch.cat(parts))
