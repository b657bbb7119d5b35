"""What a model fetches from huggingface.co, and whether it is here already. Quick to import."""

import json
from pathlib import Path

from napari_gnnseg.options import WEIGHTS, shipped_models

# Name, revision and megabytes. Pinned, because the trained heads fit these very weights.
SAM = ("facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156)
DINO = ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 89)


def config_of(model: str) -> dict[str, object]:
    """The fields of a shipped or saved model's config, unchecked."""
    return json.loads(((WEIGHTS / model if model in shipped_models() else Path(model)) / "config.json").read_bytes())


def megabytes_to_fetch(model: str) -> int:
    if not str(config_of(model).get("encoder")).startswith("sam2.1-tiny+dinov2-small"):
        return 0
    from huggingface_hub import try_to_load_from_cache

    found = ((try_to_load_from_cache(name, "model.safetensors", revision=at), size) for name, at, size in (SAM, DINO))
    return sum(size for path, size in found if not isinstance(path, str))
