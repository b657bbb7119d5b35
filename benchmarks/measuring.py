"""Time measuring beside scikit-image, and show how measuring, scoring and exporting grow with the objects.

Times are CPU seconds. Run it with OMP_NUM_THREADS=1.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from skimage.measure import regionprops_table

import napari_gnnseg as gs

DEFAULT_COLUMNS = ["label", "centroid", "area", "equivalent_diameter_area", "intensity_mean"]


def balls(counts: tuple[int, ...], side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of discs or balls, each in a square of this ``side``, and a 16-bit image."""
    ball = np.linalg.norm(np.indices([side] * len(counts)) - (side - 1) / 2, axis=0) < 0.42 * side
    labels = np.kron(np.arange(1, np.prod(counts) + 1, dtype=np.uint32).reshape(counts), ball)
    return labels, np.random.default_rng(0).integers(4096, size=labels.shape, dtype=np.uint16)


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def beside_scikit_image() -> None:
    print("| Objects | Image | `gs.measure` | `regionprops_table` | Ratio |\n" + "|---" * 5 + "|")
    for counts, side in [((5, 5), 200), ((16, 16), 32), ((50, 50), 40), ((4, 12, 12), 24), ((316, 317), 12)]:
        labels, image = balls(counts, side)
        ours = seconds(partial(gs.measure, labels, image=image, axes="ZYX"[-labels.ndim :], progress=False), 5)
        theirs = seconds(partial(regionprops_table, labels, image, DEFAULT_COLUMNS), 3 if labels.max() < 1e4 else 1)
        shape = "x".join(map(str, labels.shape))
        print(f"| {labels.max():,} | {shape} | {ours:.3f} s | {theirs:.3f} s | {theirs / ours:.1f} |", flush=True)


def growth() -> None:
    rows: dict[str, list[float]] = {}
    for counts in [(100, 100), (250, 400)]:
        labels, image = balls(counts, 12)
        other, measure = np.roll(labels, 2, 1), partial(gs.measure, labels, image=image, progress=False)
        with tempfile.TemporaryDirectory() as folder:
            calls = {
                "Total intensity, neighbours, border and `within`": partial(
                    measure, properties=["total_intensity", "neighbours", "touches_border"], within=other
                ),
                "`perimeter` and `intensity_max`": partial(measure, properties=["perimeter", "intensity_max"]),
                "`gs.score`, with the image of errors": partial(gs.score, labels, other, errors=True, progress=False),
                **{
                    f"Export to `{suffix}`": partial(gs.export, labels, f"{folder}/a{suffix}", progress=False)
                    for suffix in (".geojson", ".zip", ".json")
                },
            }
            for name, call in calls.items():
                rows.setdefault(name, []).append(seconds(call))
    print("| Call | 10,000 objects | 100,000 objects |\n|---|---|---|")
    for name, (few, many) in rows.items():
        print(f"| {name} | {few:.2f} s | {many:.1f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--growth", action="store_true", help="time 10,000 and 100,000 objects instead")
    gs.score([[1]], [[1]], errors=True)  # This does the importing.
    gs.measure([[1]], properties=["perimeter"])
    growth() if parser.parse_args().growth else beside_scikit_image()
