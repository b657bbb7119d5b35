"""The head of `nuclei` and `cells`, which learns both how superpixels group and which groups are objects.

Each pixel predicts where its object ends, how large it is and where its centre lies. Two superpixels that point to one
centre belong together, even where no boundary can be seen. The region network gets these predictions and the
decoder's features. It scores the edges, and gives each node a vote on whether its segment is an object.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from graph_ops import MPGNN, explicit_graph
from napari_gnnseg.core.blocks import FLAT
from napari_gnnseg.core.boxes import Box, shape_of
from napari_gnnseg.models.decoder import Decoder
from napari_gnnseg.models.dropout import Dropout
from napari_gnnseg.models.heads.base import BlockInput, RegionScores
from napari_gnnseg.models.heads.halving import run_in_halves
from napari_gnnseg.models.heads.map_net import DEPTH, FOREGROUND, SIZE, UNIT_DIAMETER, MapHead, probabilities
from napari_gnnseg.models.heads.orthoplanes import average_views, is_layered, is_stretched
from napari_gnnseg.models.heads.predictions import PixelPredictions
from napari_gnnseg.models.layers import convolve, inference, sum_at
from napari_gnnseg.models.region_net import RegionFeatures, Regions, region_features
from napari_gnnseg.models.strips import run_in_strips

TO_CENTRE = slice(SIZE + 1, SIZE + 3)
"""After the maps of `MapNet` come two more: the offset to the object's centroid along Y and X, in `UNIT_DIAMETER`. Here
`SIZE` is that of the pixel's own object."""
_DESCRIPTOR_STRIDE = 4
_NODE_FEATURES, _EDGE_FEATURES = 12, 28
# A stack whose planes are further apart than this many pixels is no different from one at this distance.
_THICKEST = 12.0
# A segment is kept if it has this chance of matching a true object. Above AP / (1 + AP), keeping it raises the AP.
# The region network has seen few volumes, and is too doubtful in noisy ones, so there a smaller chance is enough.
_LEAST_CHANCE = {2: 0.35, 3: 0.1}


class ObjectNet(Decoder):
    """The pixel network."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__(channels, strides, widths, stride=1, with_pca=[False] * len(strides))
        self.head = nn.Conv2d(widths[0], TO_CENTRE.stop, 1)

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """Return the maps, as (N, 7, Y, X)."""
        return self.head(self.decode(image, levels)[0].relu_())

    def with_descriptors(self, image: Tensor, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the maps, and the features that the decoder passes up from a quarter of their resolution."""
        arriving = self.project(levels)
        # These are the steps of `merge`, arranged for speed: the two finest depths are large, and run in strips.
        for depth in reversed(range(2, len(arriving))):
            x = self.blocks[depth](sum_at([side >> depth for side in image.shape[2:]], arriving[depth]))
            if depth == len(arriving) - 1:
                x = self.context(x)
            arriving[depth - 1].append(convolve(self.narrow[depth - 1], x))
        first, *others = arriving[1]
        first = sum_at([side // 2 for side in image.shape[2:]], [first])
        arriving[0].append(run_in_strips(self._at_half_size, [first, *others]))
        return run_in_strips(self._at_full_size, [image, *arriving[0]], planar=True), arriving[1][-1]

    def _at_half_size(self, *maps: Tensor) -> Tensor:
        return convolve(self.narrow[0], self.blocks[1](sum_at(maps[0].shape[2:], maps)))

    def _at_full_size(self, image: Tensor, *maps: Tensor) -> Tensor:
        x = sum_at(image.shape[2:], [convolve(self.colours, image), *maps])
        return convolve(self.head, self.blocks[0](x, relu_after=True))


class ObjectGraphNet(nn.Module):
    """The region network: an MPGNN whose edges send messages, with one score for each edge and each node."""

    def __init__(self, descriptors: int, channels: int, rounds: int) -> None:
        super().__init__()
        self.descriptors = nn.Sequential(nn.LayerNorm(descriptors), Dropout(0.2))
        self.nodes = nn.Sequential(
            nn.Linear(_NODE_FEATURES + descriptors, channels),
            nn.ReLU(),
            nn.Linear(channels, channels),
            nn.LayerNorm(channels),
        )
        self.gnn = MPGNN(
            channels,
            rounds=rounds,
            message="linear",
            edge_channels=_EDGE_FEATURES,
            edge_state=True,
            log_attention=True,
            residual=True,
            edge_messages=True,
        )
        self.objects = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, 1))

    def forward(self, given: RegionFeatures) -> tuple[Tensor, Tensor]:
        """Return the affinity logits (rounds + 1, E), and each node's logit (N,) that its segment is an object."""
        device = next(self.parameters()).device
        nodes = given.nodes.to(device)
        nodes = torch.cat([nodes[:, :_NODE_FEATURES], self.descriptors(nodes[:, _NODE_FEATURES:])], dim=1)
        graph = explicit_graph(given.pairs[0], given.pairs[1], len(nodes))
        logits, features = self.gnn(graph, self.nodes(nodes), given.edges.to(device))
        return logits, self.objects(features)[:, 0]


class ObjectHead(MapHead):
    """Predicts maps as `MapHead` does, and lets the region network decide which segments are objects."""

    context_hops = 7

    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        config, encoder = self.model.config, self.model.encoder
        pixels = ObjectNet(encoder.channels, encoder.strides, config.decoder_channels)
        return pixels, ObjectGraphNet(config.decoder_channels[1], config.region_channels, config.region_rounds)

    def predict_box(self, given: BlockInput, wanted: Box) -> PixelPredictions:
        layered = is_layered(given.anisotropy)
        has_three_views = len(wanted) == 3 and not layered
        coarse = [slice(span.start // _DESCRIPTOR_STRIDE, math.ceil(span.stop / _DESCRIPTOR_STRIDE)) for span in wanted]
        width = self.model.config.decoder_channels[1]
        descriptors = np.empty((*shape_of((*wanted[:-2], *coarse[-2:])), width), np.float32)

        def draw(planes: np.ndarray, normal: int, batch: slice) -> list[Tensor | None]:
            maps, features = run_in_halves(self.draw, planes, stride=1, halo=FLAT[1], strides=(1, _DESCRIPTOR_STRIDE))
            if normal == 0:
                own = features[:, :, coarse[-2], coarse[-1]].permute(0, 2, 3, 1)
                descriptors.reshape(-1, *own.shape[1:])[batch] = own.numpy()
            if has_three_views:
                # Only two of the three views see each component.
                maps[:, TO_CENTRE] *= 1.5
            return [*probabilities(maps), maps[:, SIZE], *_in_three_axes(maps[:, TO_CENTRE], normal, given.anisotropy)]

        cut, others = average_views(draw, SIZE + 4, given, wanted, self.model.device, interpolates=True)
        inside, depth = others[FOREGROUND - 2], others[DEPTH - 2]
        thickness = min(given.anisotropy, _THICKEST) if len(wanted) == 3 else 0
        return PixelPredictions(
            cut,
            appearance=[*others, np.broadcast_to(np.float32(thickness), depth.shape)],
            descriptors=descriptors,
            depth=depth,
            foreground=inside > 0.5 if self.model.config.background else None,
            layered=layered,
            descriptor_strides=(1, _DESCRIPTOR_STRIDE, _DESCRIPTOR_STRIDE)[-len(wanted) :],
        )

    def draw(self, planes: np.ndarray) -> list[Tensor]:
        with inference(self.model.device):
            image = self.model.prepare(planes)
            maps, features = self.model.pixels.with_descriptors(image, self.model.encoder(image))
            return [maps[..., : planes.shape[1], : planes.shape[2]].float().cpu(), features.float().cpu()]

    def region_features(self, regions: Regions) -> RegionFeatures:
        """Add to the usual features how each superpixel, and each two, fit the objects that they predict."""
        inside, depth, size, *to_centre, thickness, cut = regions.appearance.T
        is_layer = is_layered(thickness)
        is_solid = (thickness > 0) & ~is_layer
        appearance = torch.column_stack([inside, depth, size, (1.001 - inside).log() / 3, cut])
        usual = region_features(regions._replace(appearance=appearance, descriptors=regions.descriptors[:, :0]))

        # Everything is measured in diameters of the predicted object, so that one rule suits all sizes.
        diameter = UNIT_DIAMETER * size.clamp(-3, 4).exp()
        whole = torch.where(is_solid, diameter**3 * math.pi / 6 / thickness.clamp(min=0.1), diameter**2 * math.pi / 4)
        share = regions.sizes / whole
        offset = UNIT_DIAMETER * torch.column_stack(to_centre)[:, -regions.centres.shape[1] :]
        kind = [is_solid.float(), is_layer.float(), thickness.log1p()]
        nodes = [usual.nodes, *kind, _log(share), _log(offset.norm(dim=1) / diameter), _log(thickness / diameter)]

        u, v = usual.pairs
        scale = (diameter[u] * diameter[v]).sqrt()
        apart = regions.centres[u] - regions.centres[v]
        votes_apart = apart + offset[u] - offset[v]
        # The offsets of all an object's pixels add up to nothing.
        sizes_u, sizes_v = regions.sizes[u, None], regions.sizes[v, None]
        imbalance = (sizes_u * offset[u] + sizes_v * offset[v]) / (sizes_u + sizes_v)
        lengths = [x.norm(dim=1) for x in (apart, votes_apart, votes_apart[:, -2:], imbalance)]
        edges = [
            usual.edges,
            *(_log(length / scale) for length in lengths),
            (lengths[1] / (lengths[0] + 1)).clamp(max=3),
            _log(share[u] + share[v]),
            _log(apart[:, :-2].norm(dim=1) / scale),
            is_layer[u].float(),
        ]
        return usual._replace(nodes=torch.column_stack([*nodes, regions.descriptors]), edges=torch.column_stack(edges))

    def score_regions(self, regions: Regions) -> RegionScores:
        """Give each node its logit of being in an object as its value."""
        features = self.region_features(regions)
        if not len(regions.sizes):
            return RegionScores(features, torch.zeros(0), np.zeros(0, np.float32))
        with torch.inference_mode():
            logits, objects = self.model.regions(features)
        return RegionScores(features, (-logits[-1]).sigmoid().cpu(), objects.cpu().numpy())

    @staticmethod
    def are_objects(segments: np.ndarray, sizes: np.ndarray, values: np.ndarray | None, ndim: int) -> np.ndarray:
        """Keep the segments whose nodes, weighted by their sizes, vote for them."""
        assert values is not None
        logits = np.bincount(segments, sizes * values) / np.bincount(segments, sizes)
        return logits > math.log(_LEAST_CHANCE[ndim] / (1 - _LEAST_CHANCE[ndim]))


def _in_three_axes(to_centre: Tensor, normal: int, anisotropy: float) -> list[Tensor | None]:
    """Turn offsets (N, 2, rows, columns) in planes into those along Z, Y and X, in pixels. The normal's is None."""
    rows, columns = to_centre.unbind(1)
    if normal > 0:
        rows = rows * (anisotropy / 2 if is_stretched(anisotropy) else anisotropy)
    components: list[Tensor | None] = [rows, columns]
    components.insert(normal, None)
    return components


def _log(ratio: Tensor) -> Tensor:
    return (ratio + 0.03).log()
