"""Training the learned spectral filter end to end, on true masks that are damaged at random and on `video`'s own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from napari_gnnseg.core.options import PHOTO_MODEL
from napari_gnnseg.models.model import ready_model
from napari_gnnseg.models.refiner import LearnedFilter, Refiner
from napari_gnnseg.models.store import write_tensors
from napari_gnnseg.refinement.components import find_groups
from napari_gnnseg.refinement.evidence import Scene
from napari_gnnseg.refinement.object_crop import ObjectCrop, Part
from napari_gnnseg.training.loop import Run, fit, rate_groups
from napari_gnnseg.training.random_fields import blur, log_uniform
from napari_gnnseg.training.recipes.damaged_masks import flickering_scores, method_scores, rough_outline
from napari_gnnseg.training.recipes.refiner_clips import Clip, cell_clip, real_clip

_DAMAGES = 8
_EXACT_SHARE, _WITH_FOREGROUND, _WITH_FOUND = 0.15, 0.3, 0.35
# Exact masks of small and of large objects count so many times, so that the filter learns to leave them alone.
_EXACT_WEIGHTS = 2, 8
# Each example keeps this many of its frames. A step learns from squares of fewer.
_KEPT_FRAMES, _FRAMES, _SIDE = 6, 3, 64
# A score of 1 counts as this logit.
_SHARPNESS = 5.0


class Example(NamedTuple):
    """The evidence on one damaged mask, in 8 bits, and the truth."""

    evidence: Tensor
    """(T, C, Y, X), from -127 to 127."""
    summary: Tensor
    shares: Tensor
    """(T, 4, Y, X), up to 255: each step's share of true and of false pixels in the mask, and then outside it."""
    weight: Tensor
    """The crop's area over the object's, so that the loss follows J. Exact masks count more."""


def train_refiner(refiner: Refiner, sequences: Sequence[tuple[Path, Path]], passes: int, run: Run) -> None:
    """Fit both filters, on so many clips from each of the ``sequences`` and on made-up movies of cells."""
    for name, pixels in (("large", 70_000), ("small", 30_000)):
        network = getattr(refiner, name)
        examples = make_examples(sequences, passes, network.power.device, run, large=name == "large")
        train_filter(network, examples, run, pixels=pixels, stage=f"{name} filter")


def make_examples(
    sequences: Sequence[tuple[Path, Path]], passes: int, device: torch.device, run: Run, *, large: bool
) -> list[Example]:
    """Return the examples for one of the two filters. They are kept in the run's folder, clip by clip."""
    assert run.checkpoint is not None
    stage = f"{'large' if large else 'small'} objects"
    # Cells are a third of the clips with large objects, and nearly all of the others.
    per_pass = len(sequences) + (len(sequences) // 2 + 1 if large else 8 * len(sequences))
    examples = []
    for index in range(passes * per_pass):
        run.report(stage, index, passes * per_pass)
        if not (path := run.checkpoint / stage / f"{index}.safetensors").exists():
            rng = np.random.default_rng([run.seed, large, index])
            if real := index % per_pass < len(sequences):
                clip = real_clip(rng, sequences[index % per_pass], small=not large)
            else:
                clip = cell_clip(rng, rng.uniform(65, 110) if large else log_uniform(rng, 6, 60))
            with torch.no_grad():
                made = list(_examples(rng, clip, device, large=large, real=real))
            write_tensors(path, {f"{n} {k}": x for n, one in enumerate(made) for k, x in one._asdict().items()})
        saved = load_file(path)
        count = len(saved) // len(Example._fields)
        examples += [Example(*(saved[f"{n} {field}"] for field in Example._fields)) for n in range(count)]
    return examples


def _examples(
    rng: np.random.Generator, clip: Clip, device: torch.device, *, large: bool, real: bool
) -> Iterator[Example]:
    """Yield examples of an object of the ``clip``, all from one crop. There may be no object that suits."""
    if not len(ids := np.intersect1d(clip.labels[0], clip.labels[-1][clip.labels[-1] > 0])):
        return
    chosen = clip.labels == rng.choice(ids)
    found = _found_object(clip.found, chosen)
    groups = find_groups(_as_window(rough_outline(rng, chosen if found is None else chosen | found), device).byte())
    if not (objects := groups.members()):
        return
    crop = ObjectCrop(groups, max(objects, key=lambda members: groups.pieces.area[members].sum()))
    if len(crop.frames) < _KEPT_FRAMES:
        return
    blind = not large and rng.random() < 0.15
    with_model = large and (rng.random() < 0.9 if real else clip.movie.shape[-1] == 3)
    model = ready_model(PHOTO_MODEL, device) if with_model else None
    scene = Scene(crop, None if blind else _as_window(clip.movie, device), model, lambda: None)
    if scene.large != large:
        return
    whole = Part(crop, slice(None))

    def cut(masks: np.ndarray) -> Tensor:
        return whole.cut(_as_window(masks, device))

    def shares_of(masks: Tensor) -> Tensor:
        return crop.gather(lambda part: masks[part.frames])

    truth, others = cut(chosen), cut((clip.labels > 0) & ~chosen)
    true_share, other_share = shares_of(truth), shares_of(others)
    share, free = true_share[:, 0].cpu().numpy(), scene.in_image * (1 - other_share)
    for turn in range(_DAMAGES if real and large else _DAMAGES // 2):
        exact = rng.random() < _EXACT_SHARE * (1 if real and large else 2) * (not blind)
        flickers = not (real and large) and rng.random() < (0.75 if blind else 0.5)
        if found is not None and turn < 2:
            masks, exact = cut(found) & ~others, False
        else:
            masks = truth if exact else _damaged(rng, scene, whole, truth, share, flickers=flickers) & ~others
        mask, right = shares_of(masks), shares_of(masks & truth)
        moving = None
        if clip.found is not None and rng.random() < _WITH_FOUND:
            moving = _softened(rng, shares_of(cut(clip.found))[:, 0].cpu().numpy()).to(device)
        elif large and rng.random() < _WITH_FOREGROUND:
            moving = torch.from_numpy(_foreground(rng, scene, share)).to(device)
        evidence, summary = scene.evidence(mask, other_share, moving)
        shares = torch.cat([right, mask - right, true_share - right, free - mask - true_share + right], 1)
        start = int(rng.integers(len(mask) - _KEPT_FRAMES + 1))
        kept = slice(start, start + _KEPT_FRAMES)
        yield Example(
            evidence[kept, 0].cpu().float().clamp(-1, 1).mul(127).round().char(),
            summary.cpu(),
            (shares.clamp(0, 1) * scene.in_image)[kept].mul(255).round().byte().cpu(),
            (_EXACT_WEIGHTS[large] if exact else 1)
            * (mask.numel() / (mask.maximum(true_share).sum() + 1)).clamp(max=12).cpu(),
        )


def _as_window(frames: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(frames[:, None])).to(device)


def _found_object(found: np.ndarray | None, truth: np.ndarray) -> np.ndarray | None:
    """Return the pieces of the ``found`` foreground that touch the ``truth``, unless they are mostly wrong."""
    if found is None:
        return None
    pieces = (ndimage.label(frame)[0] for frame in found)
    touching = found & np.stack([np.isin(frame, frame[true]) for frame, true in zip(pieces, truth, strict=True)])
    return touching if (touching & truth).sum() > 0.5 * (touching | truth).sum() else None


def _softened(rng: np.random.Generator, found: np.ndarray) -> Tensor:
    """Make the ``found`` masks (T, Y, X) look like the logits that they came from."""
    width, certainty = rng.uniform(1.5, 4), rng.uniform(0.7, 1.6)
    return torch.from_numpy(np.stack([certainty * blur(2 * frame - 1, width) for frame in found]).clip(-1, 1))


def _damaged(
    rng: np.random.Generator, scene: Scene, whole: Part, truth: Tensor, share: np.ndarray, *, flickers: bool
) -> Tensor:
    """Return a made-up method's masks at full size. Some keep the exact outline wherever they have no fault."""
    scores = (
        flickering_scores(rng, share) if flickers else method_scores(rng, scene, share, log_uniform(rng, 0.25, 1.2))
    )
    exactness = rng.uniform(0.2, 0.8) * (rng.random() < 0.15)
    return whole.spread(_as_window(scores, truth.device)) > torch.where(truth, -exactness, exactness)


def _foreground(rng: np.random.Generator, scene: Scene, share: np.ndarray) -> np.ndarray:
    """Return a stand-in for a movie model's foreground. It is mostly good, but may miss the object or mark a crowd."""
    scores = method_scores(rng, scene, share, log_uniform(rng, 0.25, 1))
    scores += rng.choice([0, -1, 1], p=[0.8, 0.12, 0.08]) * rng.uniform(0.7, 4)
    return (scores * rng.uniform(0.8, 2.5)).clip(-1, 1).astype(np.float32)


def train_filter(network: LearnedFilter, examples: Sequence[Example], run: Run, *, pixels: int, stage: str) -> None:
    """Fit ``network`` on about so many ``pixels`` in each step, through its spectral iterations."""
    if not examples:
        raise ValueError("The sequences have no object that lasts for six frames. Pass longer ones.")
    by_size = sorted(examples, key=lambda example: min(*example.shares.shape[2:], _SIDE))

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        evidence, summary, shares, weight = (x.to(network.power.device) for x in _batch(rng, by_size, pixels))
        verdict = network(evidence / 127, summary)
        inside, outside = (_SHARPNESS * (verdict.evidence + side * verdict.trust) for side in (1, -1))
        losses = F.softplus(torch.stack([-inside, inside, -outside, outside], 2))
        # The evidence must also stand alone, for users who set the trust themselves.
        alone = -torch.stack([1 + verdict.evidence, 1 - verdict.evidence] * 2, 2).div(2).clamp(min=1e-4).log()
        return ((losses + 0.2 * alone) * shares * weight[:, None, None, None]).mean() * (4 / 255)

    fit(network, rate_groups(network, rate=6e-3, decay=0.03), loss_at, run, stage=stage)


def _batch(rng: np.random.Generator, by_size: Sequence[Example], pixels: int) -> Example:
    """Return squares from examples of a like size, each turned at random, as the planes of one volume."""
    sides = [min(*example.shares.shape[2:], _SIDE) for example in by_size]
    side = sides[rng.integers(len(sides))]
    suited = [example for example, own in zip(by_size, sides, strict=True) if side <= own <= 1.4 * side]
    drawn = []
    for index in rng.integers(len(suited), size=min(pixels // (_FRAMES * side**2) + 1, 32)):
        evidence, summary, shares, weight = suited[index]
        sizes = zip(np.delete(shares.shape, 1), (_FRAMES, side, side), strict=True)
        t, y, x = (_span(rng, whole, part) for whole, part in sizes)
        flips, turn = [axis for axis in (2, 3) if rng.random() < 0.5], rng.random() < 0.5
        evidence, shares = (one[t, :, y, x].flip(flips).transpose(2, 2 + turn) for one in (evidence, shares))
        # Noise, lest the network tell the clips apart by their summaries.
        noise = torch.from_numpy(rng.normal(0, 0.08, len(summary))).float()
        drawn.append((evidence, summary + noise, shares, weight))
    fields = zip(zip(*drawn, strict=True), (1, 0, 1, 0), strict=True)
    return Example(*(torch.stack(parts, axis) for parts, axis in fields))


def _span(rng: np.random.Generator, whole: int, part: int) -> slice:
    """Draw a ``part`` of an axis. The ends come up a little more often, or their pixels would seldom be seen."""
    start = int(np.clip(rng.integers(-(part // 8), whole - part + part // 8 + 1), 0, whole - part))
    return slice(start, start + part)
