"""What a model fetches from huggingface.co, and whether it is here already. Quick to import."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from napari_gnnseg.core.options import WEIGHTS, shipped_models


class Download(NamedTuple):
    name: str
    revision: str
    """Pinned, because the trained heads fit these very weights."""
    megabytes: int


SAM = Download("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156)
DINO = Download("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 89)
VGG = Download("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", 553)
_OF_ENCODER = {"sam2.1-tiny+dinov2-small": (SAM, DINO), "sam2.1-tiny+dinov2-small-quick": (SAM, DINO), "vgg16": (VGG,)}


def config_of(model: str) -> dict[str, object]:
    """The fields of a shipped or saved model's config, unchecked."""
    folder = WEIGHTS / model if model in shipped_models() else Path(model).expanduser()
    return json.loads((folder / "config.json").read_bytes())


def finds_motion(model: Any) -> bool:
    """Whether a model, its name or its folder is one for movies. One that cannot be read is not."""
    try:
        return (model.config.head if hasattr(model, "config") else config_of(model)["head"]) == "motion"
    except (OSError, ValueError, TypeError, KeyError):
        return False


def megabytes_to_fetch(model: str) -> int:
    if not (needed := _OF_ENCODER.get(str(config_of(model).get("encoder")))):
        return 0
    from huggingface_hub import try_to_load_from_cache

    found = ((try_to_load_from_cache(name, "model.safetensors", revision=at), size) for name, at, size in needed)
    return sum(size for path, size in found if not isinstance(path, str))


@contextmanager
def fetching(download: Download) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"This model needs {download.name} from huggingface.co ({download.megabytes} MB, once), which could not "
            'be fetched. Connect to the internet, or use the bundled model "photo".'
        ) from error
