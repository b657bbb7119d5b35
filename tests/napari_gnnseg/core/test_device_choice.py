"""Which device is taken, on stand-ins for cards that torch lists but cannot use."""

import platform
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

from napari_gnnseg.core import devices
from napari_gnnseg.core.devices import lacks_memory, resolve_device

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."


class Cards(TorchFunctionMode):
    """Each card computes on the CPU, or raises its message."""

    def __init__(self, messages):
        super().__init__()
        self.messages = messages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if (card := kwargs.pop("device", None)) is not None and (message := self.messages[card.index or 0]):
            raise RuntimeError(message)
        return function(*args, **kwargs)


@pytest.fixture
def cards(monkeypatch):
    def install(*messages):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(messages))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        # torch starts CUDA before any mode sees the call.
        monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
        for name in ("_works", "_fault_of"):
            monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))
        return Cards(messages)

    return install


def test_auto_passes_over_a_card_without_kernels_and_says_so_once(cards, caplog):
    with cards(NO_KERNELS):
        assert [resolve_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
        with pytest.raises(ValueError, match=r"no kernel image .* Install a torch that suits this GPU"):
            resolve_device("cuda")
    assert caplog.text.count("no kernel image") == 1


@pytest.mark.parametrize(
    ("messages", "expected"),
    [([None, None], "cuda"), ([NO_KERNELS, None], "cuda:1"), (["CUDA error: out of memory"], "cuda")],
)
def test_auto_takes_the_first_card_that_works_even_if_it_is_full_for_now(cards, messages, expected):
    with cards(*messages):
        assert str(resolve_device("auto")) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (RuntimeError("Invalid buffer size: 19.45 GB"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), False),
        (MemoryError("Unable to allocate 8.00 GiB for an array"), False),
    ],
)
def test_only_a_gpu_s_lack_of_memory_counts(error, expected):
    assert lacks_memory(error) == expected


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc/cpuinfo")
def test_bfloat16_is_found_with_an_older_torch_too(monkeypatch):
    expected = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert devices._cpu_has_bfloat16() == expected
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert devices._cpu_has_bfloat16() == expected
