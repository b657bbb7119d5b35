"""Reading and writing a model's folder: ``config.json`` and ``weights.safetensors``. Neither can run code."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from napari_gnnseg.core.options import WEIGHTS, shipped_models
from napari_gnnseg.io.atomic import atomic
from napari_gnnseg.models.config import Config

# Format 1 lacks the config's fields from volume_prior on, whose defaults describe its models.
FORMAT = 2
CONFIG, TENSORS = "config.json", "weights.safetensors"
_MOST_ROUNDING = 0.01


def find_folder(model: str | Path) -> Path:
    """Return the folder of a shipped model, or ``model`` itself if it is the folder of one."""
    folder = WEIGHTS / model if model in shipped_models() else Path(model).expanduser()
    if not (folder / CONFIG).is_file():
        raise ValueError(
            f"model is {str(model)!r}. Pass one of {', '.join(shipped_models())}, or a folder that has {CONFIG}."
        )
    return folder


def read_folder(folder: Path) -> tuple[Config, dict[str, Tensor]]:
    """Return the checked config and weights in ``folder``."""
    try:
        fields = json.loads((folder / CONFIG).read_bytes())
        if not isinstance(fields, dict) or "format" not in fields:
            raise ValueError("it has no format version, so this is not a model of napari-gnnseg")
        if (version := fields.pop("format")) not in (1, FORMAT):
            raise ValueError(f"it has format {version}, and this release reads up to {FORMAT}; upgrade napari-gnnseg")
        config = Config(**fields)
    except (ValueError, TypeError) as error:
        raise ValueError(f"model: cannot read {folder / CONFIG}: {error}") from error
    try:
        state = load_file(folder / TENSORS)
    except (SafetensorError, OSError) as error:
        raise ValueError(f"model: cannot read {folder / TENSORS}: {error}") from error
    check_finite(state, f"model: {folder / TENSORS}")
    return config, state


def check_finite(state: dict[str, Tensor], owner: str) -> None:
    """Refuse weights with NaN or infinite values, with which a model would find nothing."""
    for name, value in state.items():
        # A sum is finite only if all its terms are, and is much quicker than testing each.
        if not math.isfinite(value.sum(dtype=torch.float32)):
            raise ValueError(
                f"{owner} has NaN or infinite weights in {name}. Use an undamaged copy, or train the model again."
            )


def write_folder(folder: Path, config: Config, state: dict[str, Tensor]) -> None:
    """Write both files or neither. A model that is already in ``folder`` is kept if the writing fails."""
    with removed_if_empty(folder), atomic(folder / CONFIG) as settings:
        settings.write_text(json.dumps({"format": FORMAT, **asdict(config)}, indent=2) + "\n")
        write_weights(folder, state)


def write_weights(folder: Path, state: dict[str, Tensor]) -> None:
    """Write a network's weights into ``folder``, in half precision where that loses nothing that matters."""
    check_finite(state, "model")
    write_tensors(folder / TENSORS, {name: _compact(value.cpu()) for name, value in state.items()})


def fill_weights(network: nn.Module, state: dict[str, Tensor]) -> None:
    """Load ``state`` into a network that was built on the meta device.

    No initial weights are drawn there, so the caller's random numbers are left alone.
    """
    empty = {
        name: torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
        for name, value in network.state_dict().items()
    }
    network.load_state_dict(empty, assign=True)
    network.load_state_dict(state)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write a safetensors file whole or not at all."""
    # Python writes the file, so that a full disk is an OSError.
    content = save({name: value.contiguous() for name, value in tensors.items()})
    with atomic(path) as partial:
        partial.write_bytes(content)


@contextmanager
def removed_if_empty(folder: Path) -> Iterator[None]:
    """Remove ``folder`` and its parents if the block has made them and then left nothing in them."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        yield
    finally:
        for path in new:
            with suppress(OSError):
                path.rmdir()


def _compact(weights: Tensor) -> Tensor:
    """Convert to float16, unless the values are too large or too small for it.

    That halves the wheel, and is finer than the bfloat16 in which the models train.
    """
    half = weights.half()
    error = (half.float() - weights).abs().sum()
    return half if error <= _MOST_ROUNDING * weights.abs().sum() else weights.float()
