"""``gnnseg info``: reporting what is installed."""

import platform
from importlib.metadata import PackageNotFoundError, version

import torch

from graph_ops import load_dgl
from napari_gnnseg.core.devices import fast_dtype, resolve_device
from napari_gnnseg.core.memory import machine_memory
from napari_gnnseg.core.options import shipped_models
from napari_gnnseg.models.catalog import config_of, megabytes_to_fetch

_PACKAGES = ("napari-gnnseg", "torch", "dgl", "python-elf", "numpy", "dask", "zarr", "transformers", "napari")
_ABSENT = "not installed"


def run(*, device: str, check: bool) -> None:
    """Print the versions, the device and the models. With ``check``, test every part on the device too."""
    place = resolve_device(device)
    rows = {"Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    rows |= {name: _version(name) for name in _PACKAGES}
    name = f" ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else ""
    rows["device"] = f"{place}{name}, {str(fast_dtype(place)).removeprefix('torch.')}"
    rows["machine"] = f"{torch.get_num_threads()} threads, {machine_memory() / 1e9:.0f} GB"
    without_dgl = "torch, because DGL " + ("is not installed" if rows["dgl"] == _ABSENT else "does not work")
    rows["graph engine"] = "DGL on the CPU, torch elsewhere" if load_dgl() else without_dgl
    for model in shipped_models():
        state = f"downloads {size} MB on first use" if (size := megabytes_to_fetch(model)) else "ready"
        rows[f"model {model}"] = f"{config_of(model)['encoder']}; {state}"
    for title, value in rows.items():
        print(f"{title:18} {value}")
    if check:
        _check(place)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return _ABSENT


def _check(device: torch.device) -> None:
    """Print the outcome of each part's check and the throughput, and raise if any part fails."""
    from napari_gnnseg.cli import device_check

    is_cpu, failed = device.type == "cpu", []
    print("\nEach part on the CPU, with no GPU to compare" if is_cpu else f"\nAgreement of {device} with the CPU")
    for name, part in device_check.parts().items():
        passed, outcome = part.check(device)
        print(f"{name:18} {outcome}", flush=True)
        if not passed:
            failed.append(name)
    if failed:
        advice = "Install the package anew in a clean environment" if is_cpu else "Pass --device cpu to other commands"
        raise ValueError(f"The check failed on {device} for {', '.join(failed)}. {advice}.")
    print(f"\nThroughput on {device}, end to end")
    for name, rate in device_check.throughput(device):
        print(f"{rate:10.1f} {name}", flush=True)
