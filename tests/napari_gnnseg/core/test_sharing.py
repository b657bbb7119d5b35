import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import napari_gnnseg as gs
from napari_gnnseg.core import blocks, sharing
from napari_gnnseg.core.intensity.normalisation import to_rgb8
from napari_gnnseg.core.sharing import cores, spread, spread_range, without_openmp
from napari_gnnseg.core.threads import using_torch_cores
from napari_gnnseg.segmentation import inference


def test_items_run_side_by_side_on_one_core_each():
    all_there, tickers = threading.Barrier(3, timeout=60), set()

    def work(item):
        all_there.wait()
        return item, cores(), torch.get_num_threads()

    with using_torch_cores(3):
        with without_openmp():
            found = spread(work, range(6), lambda: tickers.add(threading.current_thread()))
        assert torch.get_num_threads() == 3
    assert found == [(item, 1, 1) for item in range(6)]
    assert tickers == {threading.current_thread()}


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_thread_ends_the_work(failing):
    done = []

    def work(item):
        if item == failing:
            raise KeyError
        time.sleep(0.01)
        done.append(item)

    with using_torch_cores(2), pytest.raises(KeyError):
        spread(work, range(1000))
    assert len(done) < 500


def test_ranges_cover_everything_once():
    ranges = []
    with using_torch_cores(2):
        spread_range(lambda start, stop: ranges.append(range(start, stop)), 103, 10)
    assert sorted(index for one in ranges for index in one) == list(range(103))
    assert min(map(len, ranges)) == 10


@pytest.mark.parametrize("name", ["nuclei", "photo"])
def test_threads_take_turns_on_a_device_like_apples(name, photo, monkeypatch):
    """The CPU stands in for MPS, and each network counts the threads that are in any of them."""
    model, inside, counts = gs.load_model(name), set(), []

    def enter(*_):
        inside.add(threading.get_ident())
        time.sleep(0.02)
        counts.append(len(inside))
        inside.remove(threading.get_ident())

    for network in (model.encoder, model.pixels.context, model.regions):
        network.register_forward_pre_hook(enter)

    def most_at_once():
        counts.clear()
        with using_torch_cores(4):
            gs.segment(np.stack([photo[:48, :48]] * 8), axes="IYXC", model=model, diameter=32, device="cpu")
        return max(counts)

    assert most_at_once() > 1
    monkeypatch.setitem(sharing._GPU_LOCKS, "cpu", sharing._GPU_LOCKS["mps"])
    assert most_at_once() == 1


def test_blocks_are_summed_up_on_other_cores_while_a_gpu_draws_the_next(draw_nuclei, monkeypatch):
    """The model says that it is on a GPU only when it is asked how to run the blocks."""
    monkeypatch.setattr(blocks, "FLAT", (32, 16))
    image, _ = draw_nuclei((64, 96), [(20, 30), (40, 66)], 11, (1, 1))
    model, threads = gs.load_model("nuclei"), set()
    on_gpu = SimpleNamespace(device=torch.device("cuda"), head=model.head, config=model.config)
    summarise = inference.summarise
    monkeypatch.setattr(inference, "summarise", lambda *a: threads.add(threading.get_ident()) or summarise(*a))

    def regions(network):
        threads.clear()
        with using_torch_cores(3):
            return inference.FrameInference(network, to_rgb8(image[..., None]), (1, 1), None, lambda *_: None).regions()

    expected, found = regions(model), regions(on_gpu)
    assert threading.get_ident() not in threads
    assert found[0].max() > 0
    np.testing.assert_array_equal(found[0], expected[0])
    torch.testing.assert_close(found[1], expected[1], atol=0, rtol=0)
