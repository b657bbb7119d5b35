"""Which device runs the networks, in what precision, and what happens if a GPU cannot do the work."""

import gc
import logging
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

import torch
from torch.nn import functional as F

from napari_gnnseg.core.waiting import sleeping_threads

T = TypeVar("T")
log = logging.getLogger(__name__)
# Only CUDA's allocator raises OutOfMemoryError. MPS, the CUDA driver, cuBLAS and cuDNN raise a plain RuntimeError.
_LACK_OF_MEMORY = re.compile(
    r"MPS backend out of memory|Invalid buffer size|(CUDA|HIP) error: out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC"
)
# Apple's GPU lacks some operations, and others for some sizes. torch words this in many ways, all of which name it.
_MISSING_ON_MPS = re.compile(r"\bMPS\b")


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the named device. ``"auto"`` takes the first that works out of CUDA, MPS and the CPU."""
    if device == "auto":
        return next((gpu for gpu in _gpus() if _works(gpu)), torch.device("cpu"))
    kinds = list(dict.fromkeys([*(gpu.type for gpu in _gpus()), "cpu"]))
    advice = f'Pass "auto" or one of {", ".join(kinds)}.'
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device is {device!r}, which names no device. {advice}") from None
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type not in kinds or (chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count()):
        raise ValueError(f"device is {str(device)!r}, which this machine or this torch lacks. {advice}")
    if fault := _fault_of(chosen):
        raise ValueError(f'{fault}, or pass device="cpu".')
    return chosen


def _gpus() -> Iterator[torch.device]:
    """Yield the GPUs that torch sees, beginning with its current CUDA card."""
    if torch.cuda.is_available():
        yield torch.device("cuda")
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        yield from (torch.device("cuda", index) for index in range(torch.cuda.device_count()) if index != current)
    if torch.backends.mps.is_available():
        yield torch.device("mps")


@cache
def _works(gpu: torch.device) -> bool:
    """Return whether torch can compute on a GPU. If it cannot, the user is told once."""
    if fault := _fault_of(gpu):
        log.warning("%s. Until then, that GPU is not used.", fault)
    return fault is None


@cache
def _fault_of(gpu: torch.device) -> str | None:
    """Try a small convolution on a GPU, and describe its failure. torch also lists cards that it has no kernels for."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=gpu)
        F.conv2d(ones, ones).item()
    except RuntimeError as error:
        if not lacks_memory(error):  # Memory may be free again later.
            cause = _first_sentence(error)
            return f"torch {torch.__version__} cannot compute on {gpu} ({cause}). Install a torch that suits this GPU"
    return None


def _first_sentence(error: Exception) -> str:
    return re.split(r"\.\s|\n", str(error))[0].rstrip(".")


def lacks_memory(error: BaseException | None) -> bool:
    """Return whether an error says that a GPU's memory is full, or is a `MemoryError` that such an error caused."""
    if isinstance(error, MemoryError):
        return lacks_memory(error.__cause__)
    is_told_in_words = isinstance(error, RuntimeError) and _LACK_OF_MEMORY.search(str(error)) is not None
    return isinstance(error, torch.OutOfMemoryError) or is_told_in_words


class CpuFallback:
    """Runs work on a device, and goes on with the CPU if the GPU is full or lacks an operation.

    Only ``"auto"`` falls back, and it then stays on the CPU. A GPU that the user named gives an error with the remedy.
    """

    def __init__(self, device: str) -> None:
        self._device = device

    @sleeping_threads()
    def run(self, work: Callable[[str], T]) -> T:
        """Return ``work(device)``. The work must be safe to start a second time."""
        try:
            return work(self._device)
        except (RuntimeError, MemoryError) as error:
            if lacks_memory(error):
                problem = "The GPU's memory is full."
            elif _MISSING_ON_MPS.search(str(error)):
                problem = f"Apple's GPU cannot do this work ({_first_sentence(error)})."
            else:
                raise
            if self._device != "auto":
                kind = MemoryError if lacks_memory(error) else ValueError
                raise kind(f'{problem} Pass device="cpu", or "auto" to use the CPU when it is needed.') from error
        # This comes after the handler, which keeps the failed attempt's tensors alive.
        _free_gpu_memory()
        log.warning("%s The work goes on with the CPU, which is slower.", problem)
        self._device = "cpu"
        return work(self._device)


def _free_gpu_memory() -> None:
    """Give back the memory that torch holds in reserve. On a Mac, the CPU needs that very memory."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware computes in it, and otherwise float32, which is then many times faster."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and _cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # An older torch has no public way to tell. numba's LLVM has one, but takes a while to load.
    from llvmlite.binding import get_host_cpu_features

    try:
        return bool(get_host_cpu_features().get("avx512bf16"))
    except RuntimeError:  # LLVM cannot list the features of some processors.
        return False


def fast_precision(device: torch.device) -> torch.autocast:
    """Return a context in which convolutions run in `fast_dtype`."""
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)
