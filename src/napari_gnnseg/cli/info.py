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


def run(*, device: str, check: bool) -> None:
    """Print the versions, the device and the models. With ``check``, test the device too."""
    place = resolve_device(device)
    rows = {"Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    rows |= {name: _version(name) for name in _PACKAGES}
    name = f" ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else ""
    rows["device"] = f"{place}{name}, {str(fast_dtype(place)).removeprefix('torch.')}"
    rows["machine"] = f"{torch.get_num_threads()} threads, {machine_memory() / 1e9:.0f} GB"
    rows["graph engine"] = "DGL on the CPU, torch elsewhere" if load_dgl() else "torch, for DGL is not installed"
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
        return "not installed"


def _check(device: torch.device) -> None:
    """Print the results of the device tests, and raise if the GPU disagrees with the CPU."""
    from napari_gnnseg.cli import device_check

    differing = []
    if device.type == "cpu":
        print("\nThere is no GPU to compare with the CPU.")
    else:
        print(f"\nAgreement of {device} with the CPU")
        for name, value, least in device_check.agreement(device):
            print(f"{name:18} {value:.4f} (at least {least})", flush=True)
            if not value >= least:
                differing.append(name)
    print(f"\nThroughput on {device} at 480x854")
    for name, rate in device_check.throughput(device):
        print(f"{rate:10.1f} {name}", flush=True)
    if differing:
        raise ValueError(f"{device} and the CPU differ in {', '.join(differing)}. Pass --device cpu to other commands.")
