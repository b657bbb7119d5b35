"""Training the pixel stage for movies."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.pixels import GNN_CROP, far_loss, near_loss
from napari_gnnseg.training.recipes.affine import rotation
from napari_gnnseg.training.recipes.clips import RESTING
from napari_gnnseg.training.recipes.encoded_clips import EncodedClip, EncodedClips
from napari_gnnseg.training.recipes.feature_cache import STATISTICS_IMAGES, fit_statistics
from napari_gnnseg.video.feature_warping import FeatureWarper
from napari_gnnseg.video.motion import FlowStep, FrameMotion, make_step, motion_maps

_BATCH = 3
# A step sees this part of a frame, in the pixels of 16x16 of the coarsest level.
_CROP, _COARSEST = (16, 26), 16
# The shares of the frames that come from whole sequences, from long clips and from short ones.
_SHARES = (0.4, 0.2, 0.4)


def fit_movie_statistics(clips: EncodedClips) -> None:
    """Fit the decoder's input layers to the first frames of the short clips."""
    fit_statistics(clips.model, (clips[index].levels(0) for index in clips.short[:STATISTICS_IMAGES]))


def train_movie_pixels(model: Model, parts: Sequence[EncodedClips], run: Run, stage: str) -> None:
    """Fit the appearance and motion streams, the decoder and the pixel MPGNN to single frames of the ``parts``."""
    # Auxiliary heads predict the mask from the coarse levels. They are dropped after training.
    widths = model.config.decoder_channels
    auxiliary = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in (widths[3] // 2, *widths[2:])).to(model.device)

    def draw(rng: np.random.Generator) -> list[Tensor]:
        clips = parts[int(rng.integers(len(parts)))]
        kind = (clips.whole, clips.long, clips.short)[rng.choice(3, p=_SHARES)]
        return _cropped(_frame(model, clips[int(rng.choice(kind))], rng), rng)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        with fast_precision(model.device):
            images, motion, labels, *appearance = map(torch.cat, zip(*(draw(rng) for _ in range(_BATCH)), strict=True))
            outputs = model.pixels.watch(images, appearance, motion)
            guesses = [head(x.relu()) for head, x in zip(auxiliary, outputs.coarse, strict=True)]
        loss = _mask_loss(outputs.moving, labels) + 0.15 * sum(_mask_loss(guess, labels) for guess in guesses)
        frames = zip(outputs.node_features, outputs.embedding, labels[:, 0, ::2, ::2], strict=True)
        # The frame with the most objects says most about which pixels belong together.
        nodes, embedding, ids = max(frames, key=lambda frame: len(frame[2][::4, ::4].unique()))
        return loss + _affinity_loss(model, nodes, embedding, ids, rng)

    networks = nn.ModuleList([model.pixels, auxiliary])
    fit(networks, rate_groups(networks, rate=2e-3, decay=0.1), loss_at, run, stage=stage)


def _frame(model: Model, clip: EncodedClip, rng: np.random.Generator) -> list[Tensor]:
    """Draw a frame of ``clip``, and return its image, motion maps, labels and appearance features."""
    t = int(rng.integers(len(clip.labels)))
    before, after = max(key for key in clip.keys if key <= t), min(key for key in clip.keys if key >= t)
    start, stop = max(min(before, t - 1), 0), min(max(after, t + 1) + 1, len(clip.labels))
    shot = [clip.motion(one) for one in range(start, stop)]
    kept = {key - start: model.pixels.keep(clip.levels(key)) for key in {before, after}}
    carry = FeatureWarper(shot, t - start, list(kept))
    appearance, frame = carry(kept), shot[t - start]
    if rng.random() < 0.4:
        frame = _with_parallax(shot, t - start, appearance[1], clip.labels[t], rng)
    # The directions of motion and of time say nothing about what is an object, so both are drawn at random.
    maps, angle = motion_maps(frame), rng.uniform(0, 2 * np.pi)
    ways = maps.reshape(2, -1, *maps.shape[1:])
    turn = rotation(angle).astype(np.float32)
    ways[:, :2] = np.einsum("ab,wbyx->wayx", turn, ways[:, :2])
    motion = torch.cat([torch.from_numpy(ways[rng.permutation(2)]).view(1, *maps.shape), carry.doubt], dim=1)
    motion = motion.to(model.device, memory_format=torch.channels_last)
    # One frame cannot tell an object that rests from one that never moves.
    labels = torch.from_numpy(clip.labels[t].astype(np.int32))[None, None].to(model.device)
    return [model.prepare(clip.pictures[t]), motion, labels.masked_fill(labels >= RESTING, UNKNOWN), *appearance]


def _cropped(maps: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Cut the same random part out of an image and of its ``maps``, which have several strides."""
    whole = np.array(maps[0].shape[2:]) // _COARSEST
    size = np.minimum(_CROP, whole)
    corner = rng.integers(whole - size + 1)

    def cut(one: Tensor) -> Tensor:
        (top, left), (bottom, right) = (x * (one.shape[2] // whole[0]) for x in (corner, corner + size))
        return one[..., top:bottom, left:right].contiguous(memory_format=torch.channels_last)

    return [cut(one) for one in maps]


def _with_parallax(
    shot: list[FrameMotion], t: int, appearance: Tensor, labels: np.ndarray, rng: np.random.Generator
) -> FrameMotion:
    """Return the motion of frame ``t`` as if some scenery were nearer to the camera, and so moved faster.

    The nearer scenery is the background around a few random positions
    whose ``appearance`` is like that at the position.
    """
    frame = shot[t]
    shape, centred = frame.colours.shape[:2], appearance.detach()[0].float().cpu()
    unit = F.normalize(centred - centred.mean((1, 2), keepdim=True), dim=0).numpy()
    nearness, places = np.zeros(shape, np.float32), np.indices(unit.shape[1:]) / unit.shape[1]
    for y, x in rng.integers(unit.shape[1:], size=(rng.integers(1, 5), 2)):
        apart = np.hypot(*(places - places[:, y, x, None, None]) * [[[rng.uniform(0.2, 1)]], [[1]]])
        alike = np.tensordot(unit[:, y, x], unit, 1) - apart * rng.uniform(0.3, 2) - rng.uniform(0.05, 0.4)
        part = (cv2.resize(alike, shape[::-1]) > 0) & (labels[::2, ::2] == 0)
        nearness[part] = np.exp(rng.uniform(-2, 0.3))
    nearness = cv2.GaussianBlur(nearness, (0, 0), rng.uniform(1, 3))

    def nearer(step: FlowStep | None, other: int) -> FlowStep | None:
        if step is None:
            return None
        extra = step.camera * nearness
        changed = make_step(frame, shot[other], step.flow, step.camera - extra)
        return changed._replace(flow=step.flow + extra, camera=step.camera)

    return frame._replace(back=nearer(frame.back, t - 1), ahead=nearer(frame.ahead, t + 1))


def _mask_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy plus the soft Jaccard loss of each frame, which makes small objects count."""
    step = labels.shape[2] // logits.shape[2]
    inside, known = (F.avg_pool2d(x.float(), step) for x in (labels > 0, labels != UNKNOWN))
    entropy = F.binary_cross_entropy_with_logits(logits.float(), inside, known)
    found = logits.float().sigmoid() * known
    union = (found + inside - found * inside).sum((1, 2, 3))
    return 4 * entropy + ((found + inside - 2 * found * inside).sum((1, 2, 3)) / (union + 200 / step**2)).mean()


def _affinity_loss(model: Model, nodes: Tensor, embedding: Tensor, ids: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the loss of the pixel MPGNN and the embedding, on a crop around a random point of an outline."""
    labels = ids.cpu().numpy()
    outline = labels[1:] != labels[:-1]
    between_objects = outline & (np.minimum(labels[1:], labels[:-1]) > 0)
    places = np.argwhere(between_objects if between_objects.any() and rng.random() < 0.7 else outline)
    centre = places[rng.integers(len(places))] if len(places) else rng.integers(labels.shape)
    low = np.maximum(np.minimum(centre - np.array(GNN_CROP) // 2, np.subtract(labels.shape, GNN_CROP)), 0)
    near = [slice(a, a + size) for a, size in zip(low, GNN_CROP, strict=True)]
    far = [slice(max(a - size // 2, 0) // 2, (a + 3 * size // 2) // 2) for a, size in zip(low, GNN_CROP, strict=True)]
    return 0.3 * (
        near_loss(model, nodes[None, :, *near], ids[*near, None], sparse=False)
        + far_loss(embedding[:, *far].float(), ids[::2, ::2][*far, None], rng, sparse=False)
    )
