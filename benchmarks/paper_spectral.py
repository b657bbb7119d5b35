"""The spectral filter's run time beside explicit power iteration and Lanczos, and its gain on soft masks."""

import argparse
import time
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from refine_quality import METHODS, flow_of, mean_j, published_filter, read_masks, read_movie
from scipy import ndimage, sparse
from scipy.sparse.linalg import eigsh
from scipy.special import expit

import napari_gnnseg as gs
from graph_ops import spectral_filter
from napari_gnnseg.segmentation.scale import resize
from napari_gnnseg.video.foreground import input_shape
from napari_gnnseg.video.keyframes import predict_frames
from napari_gnnseg.video.motion import shots

P, ALPHA, KERNEL, ITERATIONS = 0.2, 0.5, (3, 5, 5), 5


def matrix(s):
    def gaussian(length, size):
        steps = np.arange(size) - size // 2
        return sparse.diags_array(np.exp(-0.5 * (4 * steps / (size - 1)) ** 2), offsets=steps, shape=(length, length))

    near, s = reduce(lambda a, b: sparse.kron(a, b, "coo"), map(gaussian, s.shape, KERNEL)), s.ravel()
    weights = (s**P)[near.row] * (s**P)[near.col] * (1 - ALPHA * (s[near.row] - s[near.col]) ** 2) * near.data
    return sparse.csr_array((weights.astype(np.float32), near.coords))


def power(m, x):
    for _ in range(ITERATIONS):
        x = m @ x
        x /= np.linalg.norm(x)
    return x


def timed(call, *arguments, **options):
    start, result = time.perf_counter(), call(*arguments, **options)
    return result, 1000 * (time.perf_counter() - start)


def spectral_table():
    print(
        "\n| Clip | Filter, ms | Building the matrix | Power iteration | Lanczos | Cosine to each |\n"
        + "|---" * 6
        + "|"
    )
    for side in (32, 64, 128, 192):
        t, y, x = np.ogrid[:6, :side, :side]
        blob = np.hypot(y - side / 2, x - side / 3 - t * side / 32) < side / 5
        s = (0.2 + 0.6 * blob + np.random.default_rng(0).normal(0, 0.2, blob.shape)).clip(0.01, 1).astype(np.float32)
        for _ in range(2):
            ours, own = timed(
                spectral_filter, torch.from_numpy(s), p=P, alpha=ALPHA, kernel=KERNEL, iterations=ITERATIONS
            )
        m, building = timed(matrix, s)
        explicit, iterating = timed(power, m, s.ravel())
        (_, vectors), lanczos = timed(eigsh, m, 1, which="LA", v0=s.ravel(), tol=1e-4)
        cosines = ", ".join(f"{abs(ours.numpy().ravel() @ other):.3f}" for other in (explicit, vectors[:, 0]))
        print(f"| 6x{side}x{side} | {own:.0f} | {building:.0f} | {iterating:.0f} | {lanczos:.0f} | {cosines} |")


def network_probabilities(movie):
    """What the pixel stage of `video` says of each frame, before anything has smoothed it."""
    model = gs.load_model("video")
    size = input_shape(movie.shape[1:3], model.config)
    logits = [x.moving for shot in shots(resize(x, size) for x in movie) for x in predict_frames(model, shot, None)]
    return expit(np.stack([resize(frame, movie.shape[1:3]) for frame in logits]))


def soft_gains(data, sequence, frames):
    """For each kind of soft mask: its J, and the gain from filtering it as it is, and after a threshold."""
    movie = read_movie(data, sequence, frames)
    truth, flow = read_masks(data, sequence, "truth", frames), flow_of(movie)
    methods = np.stack([read_masks(data, sequence, method, frames) for method in METHODS[:3]], dtype=np.float32)
    kinds = network_probabilities(movie), methods.mean(0), ndimage.gaussian_filter(methods[2], (0, 4, 4))
    rows = []
    for soft in kinds:
        given = mean_j(soft > 0.5, truth)
        inputs = (torch.from_numpy(x).float() for x in (soft, np.where(soft > 0.5, expit(2), expit(-2))))
        rows.append([given, *(mean_j(published_filter(x, flow), truth) - given for x in inputs)])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The gain in J from the published filter on soft masks.")
    parser.add_argument("data", type=Path, help="DAVIS 2016, with the masks in Results/Segmentations/480p")
    parser.add_argument("--frames", type=int, help="only the first so many frames of each sequence")
    parser.add_argument("--sequences", nargs="+", help="only these")
    options = parser.parse_args()
    names = options.sequences or sorted(x.name for x in (options.data / "JPEGImages/480p").iterdir())
    table = np.mean([soft_gains(options.data, name, options.frames) for name in names], 0)
    for kind, row in zip(("video's pixel stage", "mean of PDB, LVO and FSEG", "FSEG, blurred"), table, strict=True):
        print("| {} | {:.2f} | {:+.2f} | {:+.2f} |".format(kind, *row))
