"""Training the pixel stage for movies."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graph_ops import Flow
from napari_gnnseg.core.devices import fast_precision
from napari_gnnseg.models.model import Model
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.pixels import far_loss, near_loss, sample_levels
from napari_gnnseg.training.recipes.clips import IGNORED
from napari_gnnseg.training.recipes.encoded_clips import EncodedClip, EncodedClips
from napari_gnnseg.video.feature_warping import Carrier
from napari_gnnseg.video.motion import FlowStep, FrameMotion, make_step, motion_maps, shot_of

_BATCH = 3
# In cells. The pixel MPGNN is the slowest part to train, so it learns on a part of each frame, around an outline.
_CROP = 48, 64
_STATISTICS_CLIPS = 100


def train_movie_pixels(clips: EncodedClips, run: Run) -> None:
    """Fit the two streams, the decoder and the pixel MPGNN to single frames."""
    model, count = clips.model, clips.count
    with torch.no_grad():
        frames = (next(iter(clips[index].keys.values())) for index in range(min(count, _STATISTICS_CLIPS)))
        for layer, samples in zip(model.pixels.inputs, sample_levels(frames), strict=True):
            layer.fit_moments(samples)
            layer.fit_pca(samples)
    widths = model.config.decoder_channels
    helpers = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in (widths[3] // 2, *widths[2:])).to(model.device)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        with fast_precision(model.device):
            batch = zip(*(_frame(model, clips[i], rng) for i in rng.integers(count, size=_BATCH)), strict=True)
            images, motion, labels, *appearance = map(torch.cat, batch)
            seen = model.pixels.watch(images, appearance, motion)
            guesses = [helper(x.relu()) for helper, x in zip(helpers, seen.coarse, strict=True)]
        loss = _mask_loss(seen.moving, labels) + 0.15 * sum(_mask_loss(guess, labels) for guess in guesses)
        for cells, embedding, ids in zip(seen.node_features, seen.embedding, labels[:, 0, ::2, ::2], strict=True):
            loss = loss + _affinity_loss(model, cells, embedding, ids, rng) / _BATCH
        return loss

    stage = nn.ModuleList([model.pixels, helpers])
    groups = rate_groups(stage, rate=2e-3, decay=0.1)
    fit(stage, groups, loss_at, run, stage="pixels")


def _frame(model: Model, clip: EncodedClip, rng: np.random.Generator) -> list[Tensor]:
    """One frame's image, motion maps, labels and appearance stream."""
    first, last = clip.keys
    t = int(rng.integers(first, last + 1))
    keys = [t] if t in clip.keys else [first, last]
    start, stop = (max(t - 1, 0), t + 2) if t in clip.keys else (first, last + 1)
    shot = shot_of(clip.pictures[start:stop], Flow(*(way[start : stop - 1] for way in clip.flow)))
    carry = Carrier(shot, t - start, [key - start for key in keys])
    appearance = carry({key - start: model.pixels.keep(clip.keys[key]) for key in keys})
    moment = shot[t - start]
    if rng.random() < 0.6:
        moment = _with_parallax(shot, t - start, appearance[1], clip.labels[t], rng)
    # The directions of motion and of time say nothing of what is an object.
    maps, angle = motion_maps(moment), rng.uniform(0, 2 * np.pi)
    ways = maps.reshape(2, -1, *maps.shape[1:])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], np.float32)
    ways[:, :2] = np.einsum("ab,wbyx->wayx", turn, ways[:, :2])
    motion = torch.cat([torch.from_numpy(ways[rng.permutation(2)]).view(1, *maps.shape), carry.doubt], dim=1)
    labels = torch.from_numpy(clip.labels[t]).int()[None, None].to(model.device)
    motion = motion.to(model.device, memory_format=torch.channels_last)
    return [model.prepare(clip.pictures[t]), motion, labels.masked_fill(labels == IGNORED, UNKNOWN), *appearance]


def _with_parallax(
    shot: list[FrameMotion], t: int, looks: Tensor, labels: np.ndarray, rng: np.random.Generator
) -> FrameMotion:
    """Frame ``t`` as if some of the scenery were nearer to the camera, and so moved faster than the rest.

    The training clips have little of that. The scenery is all that ``looks`` like a random place, and is near it.
    """
    moment = shot[t]
    shape, centred = moment.colours.shape[:2], looks.detach()[0].float().cpu()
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
        return make_step(moment, shot[other], step.flow, step.camera - extra)._replace(
            flow=step.flow + extra, camera=step.camera
        )

    return moment._replace(back=nearer(moment.back, t - 1), ahead=nearer(moment.ahead, t + 1))


def _mask_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, plus one less the soft J of each frame, which makes a small object count."""
    step = labels.shape[2] // logits.shape[2]
    inside, known = (F.avg_pool2d(x.float(), step) for x in (labels > 0, labels != UNKNOWN))
    entropy = F.binary_cross_entropy_with_logits(logits.float(), inside, known)
    found = logits.float().sigmoid() * known
    union = (found + inside - found * inside).sum((1, 2, 3))
    return 4 * entropy + ((found + inside - 2 * found * inside).sum((1, 2, 3)) / (union + 200 / step**2)).mean()


def _affinity_loss(model: Model, cells: Tensor, embedding: Tensor, ids: Tensor, rng: np.random.Generator) -> Tensor:
    labels = ids.cpu().numpy()
    outline = labels[1:] != labels[:-1]
    between_objects = outline & (np.minimum(labels[1:], labels[:-1]) > 0)
    places = np.argwhere(between_objects if between_objects.any() and rng.random() < 0.7 else outline)
    centre = places[rng.integers(len(places))] if len(places) else rng.integers(labels.shape)
    low = np.maximum(np.minimum(centre - np.array(_CROP) // 2, np.subtract(labels.shape, _CROP)), 0)
    near = [slice(a, a + size) for a, size in zip(low, _CROP, strict=True)]
    far = [slice(max(a - size // 2, 0) // 2, (a + 3 * size // 2) // 2) for a, size in zip(low, _CROP, strict=True)]
    return 0.3 * (
        near_loss(model, cells[None, :, *near], ids[*near, None], sparse=False)
        + far_loss(embedding[:, *far].float(), ids[::2, ::2][*far, None], rng, sparse=False)
    )
