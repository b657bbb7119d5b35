"""A model's folder: ``config.json`` and ``weights.safetensors``. Nothing in it is ever run."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from napari_gnnseg.atomic import atomic
from napari_gnnseg.models.config import Config
from napari_gnnseg.options import WEIGHTS, shipped_models

# Format 1 lacks the config's fields from volume_prior on, whose defaults describe its models.
FORMAT = 2
CONFIG, TENSORS = "config.json", "weights.safetensors"


def find_folder(model: str | Path) -> Path:
    """The folder of a shipped name, or ``model`` itself."""
    folder = WEIGHTS / model if model in shipped_models() else Path(model).expanduser()
    if not (folder / CONFIG).is_file():
        raise ValueError(
            f"model is {str(model)!r}. Pass one of {', '.join(shipped_models())}, or a folder that has {CONFIG}."
        )
    return folder


def read_folder(folder: Path) -> tuple[Config, dict[str, Tensor]]:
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
        return config, load_file(folder / TENSORS)
    except (SafetensorError, OSError) as error:
        raise ValueError(f"model: cannot read {folder / TENSORS}: {error}") from error


def write_folder(folder: Path, config: Config, state: dict[str, Tensor]) -> None:
    """Weights are stored as float16, which halves the wheel and is finer than the bfloat16 they train in."""
    with atomic(folder / CONFIG) as settings, atomic(folder / TENSORS) as tensors:
        settings.write_text(json.dumps({"format": FORMAT, **asdict(config)}, indent=2) + "\n")
        tensors.write_bytes(save({name: value.cpu().half().contiguous() for name, value in state.items()}))
