import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats.video import frame_rate, open_video, write_video

GREY = np.random.default_rng(0).integers(1 << 16, size=(40, 33, 47), dtype=np.uint16)
COLOUR = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], axis=-1)
MOVIE = (COLOUR[:, :32, :46] >> 8).astype(np.uint8)


def encode(
    path, frames=MOVIE, codec="h264", stored="yuv420p", given="rgb24", *, times=None, sound=0, turn=None, **options
):
    """Write ten frames a second, or at ``times`` in tenths of a second, and ``sound`` seconds of silence."""
    with av.open(str(path), "w", container_options=options) as container:
        video = container.add_stream(codec, 10)
        video.height, video.width, video.pix_fmt = *frames.shape[1:3], stored
        if turn is not None:
            video.set_display_rotation(*turn)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), given)
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio is not None:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def read(path):
    return np.asarray(open_video(path).data)


def test_a_video_trimmed_by_copying_starts_at_the_cut(tmp_path):
    whole = encode(tmp_path / "whole.mp4")
    # As ffmpeg -ss 1 -c copy does, keep the packets since the last key frame, and give the early ones negative times.
    with av.open(str(whole)) as source, av.open(str(tmp_path / "trimmed.mp4"), "w") as trimmed:
        stream = trimmed.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                second = int(1 / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - second, packet.dts - second, stream
                trimmed.mux(packet)
    assert_array_equal(read(tmp_path / "trimmed.mp4"), read(whole)[10:], strict=True)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov"])
@pytest.mark.parametrize("options", [{"sound": 12}, {"times": [*range(20), *range(100, 300, 10)]}])
def test_longer_sound_or_a_variable_rate_gives_each_frame_once(tmp_path, suffix, options):
    assert read(encode(tmp_path / f"a{suffix}", **options)).shape == MOVIE.shape


@pytest.mark.parametrize("share", [0.5, 0.9, 0.99])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {}),
        ("a.mkv", {"sound": 12}),
        ("a.avi", {"codec": "rawvideo", "stored": "bgr24"}),
    ],
)
def test_a_truncated_video_is_an_error(tmp_path, name, options, share):
    path = encode(tmp_path / name, **options)
    assert len(read(path)) == 40
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cannot read .*{name}: it is truncated"):
        open_video(path)


def test_a_live_recording_of_unknown_length_is_read(tmp_path):
    assert len(read(encode(tmp_path / "a.mkv", live="1"))) == 40


@pytest.mark.parametrize(
    ("frames", "stored", "given"),
    [
        (GREY, "gray16le", "gray16le"),
        (GREY >> 4, "gray12le", "gray12le"),
        ((GREY >> 8).astype(np.uint8), "gray", "gray"),
        (COLOUR, "gbrp16le", "rgb48le"),
        ((COLOUR >> 8).astype(np.uint8), "bgr0", "rgb24"),
    ],
)
def test_a_lossless_video_of_odd_size_keeps_all_its_bits(tmp_path, frames, stored, given):
    found = read(encode(tmp_path / "a.mkv", frames, "ffv1", stored, given))
    assert_array_equal(found, frames.reshape(*GREY.shape, -1), strict=True)


def test_faint_objects_in_a_16_bit_video_are_found_as_in_its_array(tmp_path):
    y, x = np.mgrid[:64, :96]
    discs = (np.hypot(y - 30, x - 25) < 10) | (np.hypot(y - 34, x - 70) < 10)
    movie = (1030 + 150 * discs + GREY[:2, :1, :1] % 2 + np.random.default_rng(0).poisson(20, (2, 64, 96))).astype("u2")
    path = encode(tmp_path / "a.mkv", movie, "ffv1", "gray16le", "gray16le")
    assert main(["segment", str(path), "-o", str(tmp_path / "a.tif")]) == 0
    labels = tifffile.imread(tmp_path / "a.tif")
    assert labels.max() == 2
    assert_array_equal(labels, gs.segment(movie, axes="TYX"))
    assert_array_equal(gs.refine(labels, image=path), gs.refine(labels, image=movie))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_are_turned_as_a_player_shows_them(tmp_path, quarters, mirrored):
    path = encode(tmp_path / "a.mov", MOVIE[:2], "png", "rgb24", turn=(90 * quarters, mirrored))
    shown = np.rot90(MOVIE[:2], quarters, axes=(1, 2))
    assert_array_equal(read(path), shown[:, :, ::-1] if mirrored else shown)


@pytest.mark.parametrize(("height", "width"), [(32, 48), (33, 47), (1, 1)])
def test_what_we_write_is_what_browsers_play(tmp_path, height, width):
    colour = np.array([200, 60, 30], np.uint8)
    write_video(path := tmp_path / "a.mp4", np.broadcast_to(colour, (5, height, width, 3)), 30000 / 1001)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert frame_rate(path) == pytest.approx(29.97, abs=0.001)
    assert read(path).shape == (5, height + height % 2, width + width % 2, 3)
    assert np.abs(read(path).astype(int) - colour).max() < 5


def test_pyav_is_imported_late_and_works_quietly_beside_opencv(tmp_path):
    code = f"""
import sys, pathlib, cv2, numpy
from napari_gnnseg.io import movies
from napari_gnnseg.io.formats import video
assert "av" not in sys.modules
video.write_video(path := pathlib.Path({str(tmp_path / "a.mp4")!r}), numpy.zeros((3, 32, 32, 3), "u1"), 25)
assert len(movies.open_movie(path).data) == 3
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    # On macOS the system itself remarks on classes that both libraries' copies of FFmpeg define.
    assert [line for line in done.stderr.splitlines() if not line.startswith("objc[")] == []
