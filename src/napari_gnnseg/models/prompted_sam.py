"""The rest of SAM 2.1 tiny, which outlines the object at some points and finds it again in other pictures.

It runs on a CPU, and on far smaller pictures than the 1024 x 1024 that it learned on, so give it crops.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from scipy.special import expit

from napari_gnnseg.models.catalog import SAM, fetching
from napari_gnnseg.models.encoders.sam_dino import _loading, _quiet_transformers

OUTLINE_SIDE, TRACK_SIDE = 448, 224
"""The sides of the square pictures. At multiples of 224 the encoder's windows need no padding."""
_MEAN, _SPREAD = torch.tensor([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]])
# Once an object is gone, the tracker often takes something else for it. So it must be this sure that the object is
# there, and the colours must be this alike, by Bhattacharyya's coefficient.
_LEAST_LOGIT, _LEAST_LIKENESS = 2.0, 0.6
# On small pictures a prompt misses thin parts and a rim, which this makes up for.
_BIAS = 1.0


@torch.inference_mode()
def outlines(picture: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """Return the soft masks of three nested objects at the ``points`` (x, y)."""
    sam, prompt = _load(OUTLINE_SIDE), torch.tensor(points, dtype=torch.float32)[None, None]
    *fine, coarse = sam.get_image_embeddings(_pixels(picture))
    sparse, dense = sam.prompt_encoder(prompt, torch.ones(prompt.shape[:3], dtype=torch.long), None, None)
    logits, *_ = sam.mask_decoder(coarse, sam.get_image_wide_positional_embeddings(), sparse, dense, True, fine)
    return [_mask(one + _BIAS) for one in logits[0, 0]]


class Tracker:
    """Finds the object that has this ``mask`` in a first ``picture`` in one picture after another."""

    def __init__(self, picture: np.ndarray, mask: np.ndarray) -> None:
        self._first, self._count = (picture, mask), 0
        self._colours = np.stack([_colours(picture, mask)] * 2)
        """Those of the object in the first picture, and in the last one that had it."""
        self._memory: Any = None

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """Return how likely each pixel is to be on the object, which is 0 everywhere if the object is not there."""
        if self._memory is None:
            self._begin(*self._first)
        sam, self._count = _load(TRACK_SIDE), self._count + 1
        said = sam(self._memory, self._count, _pixels(picture))
        # SAM would keep every picture, though it reads only the last few.
        recent = self._memory.output_dict_per_obj[0]["non_cond_frame_outputs"]
        recent.pop(self._count - sam.config.max_object_pointers_in_encoder, None)
        self._memory.processed_frames.clear()
        found = _mask(said.pred_masks[0, 0])
        colours = _colours(picture, found > 0.5)
        if said.object_score_logits < _LEAST_LOGIT or np.sqrt(self._colours * colours).sum(1).max() < _LEAST_LIKENESS:
            # The last glimpses of an object would keep it from being known again.
            recent.clear()
            return np.zeros_like(found)
        self._colours[1] = colours
        return found

    def _begin(self, picture: np.ndarray, mask: np.ndarray) -> None:
        from transformers import Sam2VideoInferenceSession

        self._memory = memory = Sam2VideoInferenceSession(dtype=torch.float32)
        memory.add_mask_inputs(memory.obj_id_to_idx(0), 0, torch.from_numpy(mask)[None, None])
        memory.obj_with_new_inputs = [0]
        _load(TRACK_SIDE)(memory, 0, _pixels(picture))


def _mask(logits: torch.Tensor) -> np.ndarray:
    """Turn SAM's logits into a soft mask of the picture's size."""
    return expit(cv2.resize(logits.numpy(), None, fx=4, fy=4))


def _colours(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the share of the pixels in ``mask`` that falls into each of 6 x 6 x 6 colours."""
    counts = cv2.calcHist([picture], [0, 1, 2], mask.view(np.uint8), [6] * 3, [0, 256] * 3).ravel()
    return counts / max(counts.sum(), 1)


def _pixels(picture: np.ndarray) -> torch.Tensor:
    return ((torch.from_numpy(picture) - _MEAN) / _SPREAD).permute(2, 0, 1)[None]


@cache
def _load(side: int) -> Any:
    """Load the network for pictures of this ``side``."""
    from transformers import Sam2VideoConfig, Sam2VideoModel

    with _loading, _quiet_transformers(), fetching(SAM):
        config = Sam2VideoConfig.from_pretrained(SAM.name, revision=SAM.revision)
        config.image_size = config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
        config.memory_attention_rope_feat_sizes = [side // 16] * 2
        options = {"revision": SAM.revision, "config": config, "use_safetensors": True, "use_kernels": False}
        return Sam2VideoModel.from_pretrained(SAM.name, **options).eval()
