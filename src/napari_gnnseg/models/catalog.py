"""The registry of encoders, and facts about a model that need neither torch nor its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from napari_gnnseg.core.options import WEIGHTS, shipped_models
from napari_gnnseg.models.config import HEADS, HeadEntry


class Download(NamedTuple):
    """Pretrained weights on huggingface.co."""

    name: str
    revision: str
    """Pinned, because the trained heads fit these very weights."""
    megabytes: int


SAM = Download("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156)
DINO = Download("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 89)
VGG = Download("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", 553)


class EncoderEntry(NamedTuple):
    """Where an encoder's class is, and what it fetches on first use. Calling the entry builds the encoder."""

    path: str
    """As ``module.Class`` within `napari_gnnseg.models.encoders`."""
    downloads: tuple[Download, ...] = ()

    def __call__(self) -> Any:
        return import_class(f"encoders.{self.path}")()


ENCODERS = {
    "efficientnet-b0": EncoderEntry("efficientnet.EfficientNetB0"),
    "sam2.1-tiny+dinov2-small": EncoderEntry("sam_dino.SamAndDino", (SAM, DINO)),
    "sam2.1-tiny+dinov2-small-quick": EncoderEntry("sam_dino.QuickSamAndDino", (SAM, DINO)),
    "resnet18": EncoderEntry("resnet.ResNet18"),
    "small-cnn": EncoderEntry("small_cnn.SmallCNN"),
    "vgg16": EncoderEntry("vgg.VGG16", (VGG,)),
}


@cache
def import_class(path: str) -> Any:
    """Import a class by its dotted path within this package."""
    return resolve_name(f"{__package__}.{path}")


def config_of(model: str) -> dict[str, object]:
    """Return the fields of a shipped or saved model's config, without checking them."""
    folder = WEIGHTS / model if model in shipped_models() else Path(model).expanduser()
    return json.loads((folder / "config.json").read_bytes())


def head_of(model: Any) -> HeadEntry | None:
    """Return the facts about the head of a model, its name or its folder, or None if it cannot be read."""
    try:
        return HEADS[model.config.head if hasattr(model, "config") else str(config_of(model).get("head", "gnn"))]
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def finds_motion(model: Any) -> bool:
    """Return whether a model, its name or its folder is one for movies. One that cannot be read is not."""
    head = head_of(model)
    return head is not None and head.needs_time


def megabytes_to_fetch(model: str) -> int:
    """Return the size of the downloads that a model needs and that are not in the cache yet."""
    encoder = ENCODERS.get(str(config_of(model).get("encoder")))
    if encoder is None or not (needed := encoder.downloads):
        return 0
    from huggingface_hub import try_to_load_from_cache

    found = ((try_to_load_from_cache(name, "model.safetensors", revision=at), size) for name, at, size in needed)
    return sum(size for path, size in found if not isinstance(path, str))


@contextmanager
def fetching(download: Download) -> Iterator[None]:
    """Turn a failure to download into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise OSError(
            f"This model needs {download.name} from huggingface.co ({download.megabytes} MB, once), which could not "
            'be fetched. Connect to the internet, or use the bundled model "photo".'
        ) from error
