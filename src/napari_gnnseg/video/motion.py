"""How each frame moves: its optical flow, what is left of that without the camera's motion, and scene cuts."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch

from graph_ops import Flow
from graph_ops.warping import warps_around
from napari_gnnseg.core.flow import optical_flow
from napari_gnnseg.models.heads.pixel_net import STRIDE
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.camera import camera_flow

# In cells per frame: about the flow's own error.
_SLOW = 0.1
_EXPLAINED = 85
# At a cut, even along the flow, colours differ by this many 8-bit steps, and their details correlate less than this.
# The second correlation holds where the flow there and back returns less than that share of the cells.
_CUT_CHANGE, _CUT_CORRELATION, _CUT_RETURNED = 10.0, (0.45, 0.7), 0.25
# The share of a frame that a picture between bars has at least.
_LEAST_PICTURE = 0.2


class FlowStep(NamedTuple):
    """From a frame to the one before or after it."""

    flow: np.ndarray
    """(2, Y, X), in cells."""
    camera: np.ndarray
    """The camera's part of ``flow``."""
    change: np.ndarray
    """(2, Y, X): how much each cell's colour changes, in 8-bit steps, along ``flow`` and along ``camera``."""


class FrameMotion(NamedTuple):
    picture: np.ndarray
    """RGB, at the model's scale."""
    colours: np.ndarray
    """(Y, X, 3): the cells in 8-bit Lab."""
    back: FlowStep | None
    ahead: FlowStep | None
    """None at the ends of a shot."""

    def velocity(self) -> np.ndarray:
        """(2, Y, X): the cells' own motion, without the camera's."""
        own = [sign * (step.flow - step.camera) for sign, step in ((-1, self.back), (1, self.ahead)) if step]
        return np.mean(own, axis=0) if own else np.zeros((2, *self.colours.shape[:2]), np.float32)


def frame_motions(pictures: Iterable[np.ndarray]) -> Iterator[FrameMotion]:
    """Each picture with its motion. A shot ends where the next picture shows another scene."""
    last = None
    for picture in pictures:
        now = _still(picture)
        if last is not None:
            ahead, back = (way[0].numpy() for way in grid_flow([last.picture, picture]))
            if not _is_cut(last.colours, now.colours, ahead, back):
                last, now = _joined(last, now, ahead, back)
            yield last
        last = now
    if last is not None:
        yield last


def shot_of(pictures: Iterable[np.ndarray], flow: Flow) -> list[FrameMotion]:
    """The `frame_motions` of one shot whose `grid_flow` is known."""
    found = [_still(picture) for picture in pictures]
    for t, (ahead, back) in enumerate(zip(flow.forward.numpy(), flow.backward.numpy(), strict=True)):
        found[t : t + 2] = _joined(found[t], found[t + 1], ahead, back)
    return found


def flow_of(shot: Sequence[FrameMotion]) -> Flow:
    """The flow within ``shot``, which has two frames or more."""
    ahead, back = [x.ahead.flow for x in shot[:-1] if x.ahead], [x.back.flow for x in shot[1:] if x.back]
    return Flow(torch.from_numpy(np.stack(ahead)), torch.from_numpy(np.stack(back)))


def grid_flow(pictures: Iterable[np.ndarray]) -> Flow:
    return optical_flow(np.stack([cv2.cvtColor(_cells(x), cv2.COLOR_RGB2GRAY) for x in pictures]), fine=True)


def warp_by_flow(image: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """The other frame's ``image`` (Y, X, ...) at the places to which ``flow`` leads."""
    y, x = _places(*flow.shape[1:]) + flow
    return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)


def make_step(here: FrameMotion, there: FrameMotion, flow: np.ndarray, camera: np.ndarray) -> FlowStep:
    apart = (cv2.absdiff(here.colours, warp_by_flow(there.colours, way)).astype(np.float32) for way in (flow, camera))
    return FlowStep(flow, camera, np.stack([cv2.transform(x, np.ones((1, 3))) for x in apart]))


def motion_maps(moment: FrameMotion) -> np.ndarray:
    """(18, Y, X): what the motion stream sees. A missing step is stood in for by the reverse of the other."""
    steps = [(sign, step) for sign, step in ((-1, moment.back), (1, moment.ahead)) if step]
    maps = np.zeros((2, 9, *moment.colours.shape[:2]), np.float32)
    for out, (sign, step) in zip(maps, steps * 2, strict=False):
        own = sign * (step.flow - step.camera)
        speed = cv2.magnitude(*own)
        sample = speed[::4, ::4]
        out[:2] = 2 * own / (speed + 2 * sample.mean() + _SLOW)
        out[2] = np.log(1 + speed / _SLOW) / 2
        out[3] = np.log(1 + speed / (np.median(sample) + _SLOW / 4)) / 2
        out[4:6] = np.sqrt(step.change) / 3
        # A camera that travels makes near things seem to move its way, and an object that it follows the other way.
        camera = cv2.magnitude(*step.camera)
        (y, x), (down, across) = out[:2], sign * step.camera / (camera + 3 * _SLOW)
        out[6:] = np.log(1 + camera / _SLOW) / 4, y * down + x * across, np.abs(y * across - x * down)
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
    """The picture between any bars of one colour, which are alike in all scenes."""
    shown = (cv2.absdiff(first[..., 0], int(first[0, 0, 0])) | cv2.absdiff(second[..., 0], int(first[0, 0, 0]))) > 3
    x, y, width, height = cv2.boundingRect(shown.view(np.uint8))
    # Objects on a blank ground do not fill their box.
    if _LEAST_PICTURE * shown.size < width * height < 0.95 * shown.size and shown.sum() > 0.85 * width * height:
        return slice(y + 2, y + height - 2), slice(x + 2, x + width - 2)
    return slice(None), slice(None)


def _still(picture: np.ndarray) -> FrameMotion:
    return FrameMotion(picture, cv2.cvtColor(_cells(picture), cv2.COLOR_RGB2Lab), None, None)


def _joined(
    first: FrameMotion, second: FrameMotion, ahead: np.ndarray, back: np.ndarray
) -> tuple[FrameMotion, FrameMotion]:
    def step(here: FrameMotion, there: FrameMotion, flow: np.ndarray) -> FlowStep:
        camera = camera_flow(flow)
        # On a blank ground the flow is noise, or is that of the objects. So the camera must show that it moves.
        a, b = (cv2.GaussianBlur(x.colours[..., 0].astype(np.float32), (5, 5), 1) for x in (here, there))
        moved, fixed = (np.percentile(cv2.absdiff(a, x)[::3, ::3], _EXPLAINED) for x in (warp_by_flow(b, camera), b))
        return make_step(here, there, flow, camera * np.float32(moved < 0.85 * fixed))

    return first._replace(ahead=step(first, second, ahead)), second._replace(back=step(second, first, back))


def _cells(picture: np.ndarray) -> np.ndarray:
    return resize(picture, [side // STRIDE for side in picture.shape[:2]])


@lru_cache(2)
def _places(height: int, width: int) -> np.ndarray:
    return np.indices((height, width), np.float32)
