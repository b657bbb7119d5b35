"""Which device runs the networks, and in what precision."""

from functools import cache

import torch


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the named device. ``"auto"`` takes CUDA, then MPS, then the CPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    advice = f'Pass "auto" or one of {", ".join(usable)}.'
    try:
        chosen = torch.device(usable[0] if device == "auto" else device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device is {device!r}, which names no device. {advice}") from None
    if chosen.type not in usable or (chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count()):
        raise ValueError(f"device is {str(device)!r}, which this machine or this torch lacks. {advice}")
    return torch.device("cpu") if chosen.type == "cpu" else chosen


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware computes in it, and otherwise float32, which is then many times faster."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def fast_precision(device: torch.device) -> torch.autocast:
    """Return a context in which convolutions run in `fast_dtype`."""
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)
