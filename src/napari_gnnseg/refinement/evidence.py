"""The channels of evidence on each pixel of an object's crop, which the learned filter weighs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graph_ops import Flow
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.models.model import Model
from napari_gnnseg.models.refiner import ALL_CHANNELS, BASIC_CHANNELS
from napari_gnnseg.refinement.appearance import cluster, linear_fit, local_fit, motion_fit, rescale, snap
from napari_gnnseg.refinement.model_evidence import model_features
from napari_gnnseg.refinement.object_crop import ObjectCrop
from napari_gnnseg.refinement.votes import votes

# The trained weights depend on all the constants here. Whoever changes one must train the filter again.
# Objects shorter than this many pixels are too small for optical flow and for a model.
_LARGE = 64
_LAB_WEIGHTS = (1.0, 2.0, 2.0)
# A local fit reaches this share of the object's width.
_TILE = 0.35
# The channels that hold votes.
_VOTES = (2, 6, 7)


class Scene:
    """All that the ``movie`` (T, Z, Y, X, C) shows in an object's crop. None of it depends on the outline."""

    def __init__(self, crop: ObjectCrop, movie: Tensor | None, model: Model | None, tick: Callable[[], None]) -> None:
        self.large = movie is not None and crop.length >= _LARGE and crop.extent[0] == 1
        self.features: tuple[Tensor, ...] = ()
        self.in_image = crop.in_image().float()
        if movie is None:
            self._colours = torch.zeros_like(self.in_image[:, None])
        else:
            self._colours = crop.gather(lambda part: part.cut(movie).movedim(-1, 1))
            self._colours = self._read_photos(model, tick) if self.large else _standardised(self._colours)
        down, across = (self._colours.diff(dim=axis).square_().sum(1).sqrt_() for axis in (-2, -1))
        self._contrast = torch.stack([F.pad(down, (0, 0, 0, 1)), F.pad(across, (0, 1))])

    def _read_photos(self, model: Model | None, tick: Callable[[], None]) -> Tensor:
        """Find the flow of a flat crop and let ``model`` look at it. Return it in Lab."""
        device, values = self._colours.device, self._colours[:, :, 0].movedim(1, -1).cpu().numpy()
        # All frames get one normalisation.
        sheet = values.reshape(-1, *values.shape[-2:])
        finite = np.isfinite(sheet)
        rgb = to_rgb8(sheet, None if finite.all() else ~finite.all(2))
        rgb, lab = (x.reshape(*values.shape[:-1], 3) for x in (rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)))
        with ThreadPoolExecutor(1) as pool:
            # The CPU finds the flow while a GPU runs the model.
            flow = None if device.type == "cpu" else pool.submit(optical_flow, lab[..., 0])
            if model is not None:
                self.features = model_features(model, rgb, tick)
            self._flow = Flow(*(x.to(device) for x in (flow.result() if flow else optical_flow(lab[..., 0]))))
        colours = torch.from_numpy(lab[:, None]).to(device).movedim(-1, 1).contiguous().float()
        colours -= colours.mean((0, 2, 3, 4), keepdim=True)
        return colours.mul_(colours.new_tensor(_LAB_WEIGHTS).view(-1, 1, 1, 1))

    def snapped(self, maps: Tensor) -> Tensor:
        """Smooth the ``maps`` (T, Y, X) of a flat crop within areas of even colour."""
        return snap(maps, self._contrast[:, :, 0].div(-12).exp_().mul_(0.9))

    def evidence(self, mask: Tensor, others: Tensor, moving: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the evidence (T, Z, C, Y, X) on a ``mask`` (T, Z, Y, X), and its summary (2 C + 2,).

        ``others`` is the mask of all other objects, and ``moving`` (T, Y, X) a movie model's foreground. A channel
        whose source is missing is 0. The summary says how well each channel fits the mask throughout the window.
        """
        free = self.in_image * (1 - others)
        signed, sides = 2 * mask - 1, torch.stack([(free - mask).clamp_(min=0), mask * self.in_image])
        channels = self._basic(signed, free, sides)
        if self.large:
            tile = max(_TILE * float(mask.sum((1, 2, 3)).median()) ** 0.5, max(mask.shape[2:]) / 20)
            flat = self._flat(signed[:, 0], sides[:, :, 0], tile, moving)
            channels = chain(channels, (channel[:, None] for channel in flat))
        count = ALL_CHANNELS if self.large else BASIC_CHANNELS
        evidence = mask.new_zeros((*mask.shape[:2], count, *mask.shape[2:]), dtype=torch.float16)
        for index, channel in enumerate(channels):
            evidence[:, :, index] = channel
        return evidence, _summary(evidence[:: len(evidence) // 8 + 1].flatten(0, 1).float())

    def _basic(self, signed: Tensor, free: Tensor, sides: Tensor) -> Iterator[Tensor]:
        """Yield the mask, the space that it may take, the votes, a fit to the colours, the edges and the lightness."""
        yield from (signed, free, *votes(signed, self._colours, self.in_image, None, 0.7))
        colours = self._colours.flatten(2, 3)
        terms = torch.cat([colours, colours, torch.ones_like(colours[:, :1])], 1)
        terms[:, :-1] /= colours.square().mean().sqrt() + 1
        terms[:, colours.shape[1] : -1].abs_()
        yield linear_fit(terms, sides.flatten(2, 3), 0.01).view_as(signed)
        lightness = (terms[:, 0] / 4).tanh_().view_as(signed)
        del terms
        edges = _around(self._contrast)
        yield from (edges.div_(4 * edges.mean() + 1).tanh_(), lightness)

    def _flat(self, signed: Tensor, sides: Tensor, tile: float, moving: Tensor | None) -> Iterator[Tensor]:
        """Yield what the optical flow, the colours nearby and the models say of a large object."""
        colours = self._colours[:, :, 0]
        near, far = votes(signed, colours, self.in_image[:, 0], self._flow, 0.5, 0.88)
        yield from (near, far)
        yield local_fit(cluster(colours, 32), sides, tile)
        forward, backward = (way[..., ::2, ::2] for way in self._flow)
        both_ways = torch.cat([torch.cat([forward, -backward[-1:]]), torch.cat([-forward[:1], backward])], 1)
        yield rescale(motion_fit(both_ways, sides[..., ::2, ::2]), signed.shape)
        yield self.snapped(signed)
        yield torch.zeros_like(signed) if moving is None else moving
        if not self.features:
            return
        cut, embedding, descriptors = self.features
        finer, coarser = rescale(sides, embedding.shape), rescale(sides, descriptors.shape)
        found = (
            _around(cut) / 2,
            *snap(torch.stack([rescale(signed, cut.shape), rescale(far, cut.shape)]), 0.93 * (1 - cut) ** 3),
            local_fit(cluster(embedding, 48), finer, tile * finer.shape[-1] / signed.shape[-1]),
            local_fit(cluster(descriptors, 32), coarser, 1e3),
            linear_fit(F.pad(descriptors, (0, 0, 0, 0, 0, 1), value=1), coarser, 0.01),
        )
        yield from (rescale(channel, signed.shape) for channel in found)


def cast_doubt(summary: Tensor, trust: float) -> None:
    """Make the ``summary`` of a large object say that the votes contradict its mask, the more the less it is trusted.

    The filter would otherwise copy a steady mask, which looks exact to it.
    """
    for channel in _VOTES:
        summary[channel].clamp_(min=0.5 - 2 * trust)


def _standardised(values: Tensor) -> Tensor:
    """Return ``values`` (T, C, Z, Y, X) about 0, and with the spread of a photograph's colours."""
    channels = values.transpose(0, 1).flatten(1).nan_to_num(torch.nan, torch.nan, torch.nan)
    centred = (channels - channels.nanmean(1, keepdim=True)).nan_to_num_()
    spread = centred.abs().mean(1, keepdim=True).clamp_(min=1e-30)
    scaled = centred.div_(spread).clamp_(-6, 6).mul_(35 / len(channels) ** 0.5)
    return scaled.unflatten(1, values[:, 0].shape).transpose(0, 1)


def _around(edges: Tensor) -> Tensor:
    """Sum the ``edges`` (2, ..., Y, X), which lead down and across, over the four sides of each pixel."""
    total = edges[0] + edges[1]
    total[..., 1:, :] += edges[0, ..., :-1, :]
    total[..., 1:] += edges[1, ..., :-1]
    return total


def _summary(planes: Tensor) -> Tensor:
    """Return how much each channel of ``planes`` (N, C, Y, X) contradicts the mask, and its mean on the outline.

    The last two values say how long the outline is, and how rough.
    """
    signed, free = planes[:, 0], planes[:, 1]
    steps = torch.stack([F.pad(signed.diff(dim=1), (0, 0, 0, 1)), F.pad(signed.diff(dim=2), (0, 1))])
    outline = _around(steps.abs()) * free
    area, length = ((signed + 1) * free).sum() / 2 + 1, outline.sum() + 1
    opposed = (planes * (-signed * free)[:, None]).relu_().sum((0, 2, 3)) / area
    on_outline = (planes.flatten(2) @ outline.flatten(1)[..., None]).sum((0, 2)) / length
    corners = steps[0].diff(dim=2).abs().sum() / length
    shape = torch.stack([(length / area).log(), 10 * corners - 1])
    return torch.cat([(opposed + 1e-3).log() / 2 + 2, 3 * on_outline, shape])
