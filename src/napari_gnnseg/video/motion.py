"""Optical flow between frames, the objects' motion relative to the camera, and the division into shots."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np
import torch

from graph_ops import Flow, warps_around
from napari_gnnseg.core.flow import optical_flow, warp_by_flow
from napari_gnnseg.models.heads.pixel_net import STRIDE
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.camera import camera_flow

SLOW = 0.1
"""In grid pixels per frame: about the flow's own error."""
_EXPLAINED = 85
# At a cut, even along the flow, colours differ by this many 8-bit steps, and their details correlate less than this.
# The second correlation holds where the flow there and back returns less than that share of the grid pixels.
_CUT_CHANGE, _CUT_CORRELATION, _CUT_RETURNED = 10.0, (0.45, 0.7), 0.25
# The share of a frame that the picture between letterbox bars takes up at least.
_LEAST_PICTURE = 0.2


class FlowStep(NamedTuple):
    """The motion from a frame to the one before or after it."""

    flow: np.ndarray
    """(2, Y, X), in grid pixels."""
    camera: np.ndarray
    """The camera's part of ``flow``."""
    change: np.ndarray
    """(2, Y, X): how much each grid pixel's colour changes, in 8-bit steps, along ``flow`` and along ``camera``."""


class FrameMotion(NamedTuple):
    """A frame, with its motion to the frames before and after it."""

    image: np.ndarray
    """RGB, at the model's scale."""
    colours: np.ndarray
    """(Y, X, 3): the grid pixels in 8-bit Lab."""
    back: FlowStep | None
    ahead: FlowStep | None
    """None at the ends of a shot."""

    def velocity(self) -> np.ndarray:
        """Return the motion (2, Y, X) that is left after subtracting the camera's."""
        return self._forwards(lambda step: step.flow - step.camera)

    def camera(self) -> np.ndarray:
        """Return the motion (2, Y, X) that the camera causes."""
        return self._forwards(lambda step: step.camera)

    def _forwards(self, part: Callable[[FlowStep], np.ndarray]) -> np.ndarray:
        ways = [sign * part(step) for sign, step in ((-1, self.back), (1, self.ahead)) if step]
        return np.mean(ways, axis=0) if ways else np.zeros((2, *self.colours.shape[:2]), np.float32)


def frame_motions(images: Iterable[np.ndarray]) -> Iterator[FrameMotion]:
    """Yield each image with its motion. No motion is given across a scene cut."""
    last = None
    for image in images:
        now = still_frame(image)
        if last is not None:
            ahead, back = (way[0].numpy() for way in grid_flow([last.image, image]))
            if not _is_cut(last.colours, now.colours, ahead, back):
                last, now = _joined(last, now, ahead, back)
            yield last
        last = now
    if last is not None:
        yield last


def shots(images: Iterable[np.ndarray]) -> Iterator[Iterator[FrameMotion]]:
    """Split a movie at its scene cuts. Each shot must be read to its end before the next."""
    stream = frame_motions(images)

    def rest(motion: FrameMotion) -> Iterator[FrameMotion]:
        while motion.ahead is not None:
            yield (motion := next(stream))

    return (chain([first], rest(first)) for first in stream)


def shot_of(images: np.ndarray) -> list[FrameMotion]:
    """Return the `frame_motions` of images that are known to be one shot."""
    found, flow = [still_frame(image) for image in images], grid_flow(images)
    for t, (ahead, back) in enumerate(zip(flow.forward.numpy(), flow.backward.numpy(), strict=True)):
        found[t : t + 2] = _joined(found[t], found[t + 1], ahead, back)
    return found


def flow_of(shot: Sequence[FrameMotion]) -> Flow:
    """Collect the flow of a ``shot`` of two frames or more."""
    ahead, back = [x.ahead.flow for x in shot[:-1] if x.ahead], [x.back.flow for x in shot[1:] if x.back]
    return Flow(torch.from_numpy(np.stack(ahead)), torch.from_numpy(np.stack(back)))


def grid_flow(images: Iterable[np.ndarray]) -> Flow:
    """Compute the optical flow between RGB ``images``, at the resolution of the pixel grid."""
    return optical_flow(np.stack([cv2.cvtColor(_at_grid_scale(x), cv2.COLOR_RGB2GRAY) for x in images]), fine=True)


def make_step(here: FrameMotion, there: FrameMotion, flow: np.ndarray, camera: np.ndarray) -> FlowStep:
    """Measure how the colours change from ``here`` to ``there``, along the flow and along the camera's motion."""
    apart = (cv2.absdiff(here.colours, warp_by_flow(there.colours, way)).astype(np.float32) for way in (flow, camera))
    return FlowStep(flow, camera, np.stack([cv2.transform(x, np.ones((1, 3))) for x in apart]))


def motion_maps(motion: FrameMotion) -> np.ndarray:
    """Return the input (18, Y, X) of the motion stream. At the end of a shot, the one step there is counts twice."""
    steps = [(sign, step) for sign, step in ((-1, motion.back), (1, motion.ahead)) if step]
    maps = np.zeros((2, 9, *motion.colours.shape[:2]), np.float32)
    for out, (sign, step) in zip(maps, steps * 2, strict=False):
        own = sign * (step.flow - step.camera)
        speed = cv2.magnitude(*own)
        sample = speed[::4, ::4]
        out[:2] = 2 * own / (speed + 2 * sample.mean() + SLOW)
        out[2] = np.log(1 + speed / SLOW) / 2
        out[3] = np.log(1 + speed / (np.median(sample) + SLOW / 4)) / 2
        out[4:6] = np.sqrt(step.change) / 3
        # A camera that travels makes near things seem to move its way, and an object that it follows the other way.
        camera = cv2.magnitude(*step.camera)
        (y, x), (down, across) = out[:2], sign * step.camera / (camera + 3 * SLOW)
        out[6:] = np.log(1 + camera / SLOW) / 4, y * down + x * across, np.abs(y * across - x * down)
    return maps.reshape(-1, *maps.shape[2:])


def _is_cut(first: np.ndarray, second: np.ndarray, ahead: np.ndarray, back: np.ndarray) -> bool:
    """Whether two frames' colours are of different scenes. A change of light alone is no cut."""
    rows, columns = _within_bars(first, second)
    first, second = (np.ascontiguousarray(x[rows, columns]) for x in (first, second))
    ahead, back = (np.ascontiguousarray(x[:, rows, columns]) for x in (ahead, back))
    here, there = (cv2.GaussianBlur(x.astype(np.float32), (5, 5), 1) for x in (first, warp_by_flow(second, ahead)))
    if 3 * cv2.absdiff(here, there).mean() < _CUT_CHANGE:
        return False
    a, b = ((x - cv2.GaussianBlur(x, (0, 0), 5)).ravel() for x in (here, there))
    correlation = a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-6)
    returned = warps_around(Flow(torch.from_numpy(ahead[None]), torch.from_numpy(back[None])), 0, 1)[1].trusted
    return bool(correlation < _CUT_CORRELATION[int(returned.float().mean() < _CUT_RETURNED)])


def _within_bars(first: np.ndarray, second: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns between any letterbox bars, which would make different scenes look alike."""
    shown = (cv2.absdiff(first[..., 0], int(first[0, 0, 0])) | cv2.absdiff(second[..., 0], int(first[0, 0, 0]))) > 3
    x, y, width, height = cv2.boundingRect(shown.view(np.uint8))
    # Objects on a blank ground do not fill their box.
    if _LEAST_PICTURE * shown.size < width * height < 0.95 * shown.size and shown.sum() > 0.85 * width * height:
        return slice(y + 2, y + height - 2), slice(x + 2, x + width - 2)
    return slice(None), slice(None)


def still_frame(image: np.ndarray) -> FrameMotion:
    """Return a frame whose motion is not filled in yet."""
    return FrameMotion(image, cv2.cvtColor(_at_grid_scale(image), cv2.COLOR_RGB2Lab), None, None)


def _joined(
    first: FrameMotion, second: FrameMotion, ahead: np.ndarray, back: np.ndarray
) -> tuple[FrameMotion, FrameMotion]:
    """Return two consecutive frames with the steps between them filled in."""

    def step(here: FrameMotion, there: FrameMotion, flow: np.ndarray) -> FlowStep:
        camera = camera_flow(flow)
        # On a blank ground the flow is noise, or is that of the objects. So the camera must show that it moves.
        a, b = (cv2.GaussianBlur(x.colours[..., 0].astype(np.float32), (5, 5), 1) for x in (here, there))
        moved, fixed = (np.percentile(cv2.absdiff(a, x)[::3, ::3], _EXPLAINED) for x in (warp_by_flow(b, camera), b))
        return make_step(here, there, flow, camera * np.float32(moved < 0.85 * fixed))

    return first._replace(ahead=step(first, second, ahead)), second._replace(back=step(second, first, back))


def _at_grid_scale(image: np.ndarray) -> np.ndarray:
    return resize(image, [side // STRIDE for side in image.shape[:2]])
