"""CZI, ND2 and LIF. The small files are written here by the formats' layouts, and the real ones need GNNSEG_FORMATS."""

import os
import pickle
import struct
from pathlib import Path

import czifile
import h5py
import imagecodecs
import liffile
import nd2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_gnnseg as gs
from napari_gnnseg.cli import main
from napari_gnnseg.io.formats import nikon, zeiss
from napari_gnnseg.io.registry import open_image, read_image
from napari_gnnseg.plugin.reader_writer import get_reader, read_layers

PIXELS = np.random.default_rng(0).integers(0, 4096, (2, 2, 3, 20, 30), np.uint16)
CZI_XML = """<ImageDocument><Metadata>
<Scaling><Items>
<Distance Id="X"><Value>5e-7</Value></Distance><Distance Id="Y"><Value>5e-7</Value></Distance>
<Distance Id="Z"><Value>2e-6</Value></Distance>
</Items></Scaling>
<Information><Image><Dimensions>
<Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels>
<T><Positions><Interval><Increment>30</Increment></Interval></Positions></T>
<S><Scenes><Scene Index="0" Name="A1"/><Scene Index="1" Name="B2"/></Scenes></S>
</Dimensions></Image></Information></Metadata></ImageDocument>"""


def write_czi(path, tiles, compression=0):
    """Each tile is its pixels and its place. A ``step`` in the place makes it a tile of a coarser level."""

    def segment(name, body):
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(CZI_XML), 0) + CZI_XML.encode())
    body, entries, start = b"", [], 32 + 512 + len(metadata)
    for pixels, place in tiles:
        stored, step = dict(zip("YX", pixels.shape, strict=False)), place.get("step", 1)
        kind, data = (3, pixels[..., ::-1].tobytes()) if pixels.ndim == 3 else (1, pixels.tobytes())
        if compression == 6:
            data = bytes([3, 1, kind == 1]) + imagecodecs.zstd_encode(data[::2] + data[1::2] if kind == 1 else data)
        entry = struct.pack("<2siqiiB5xi", b"DV", kind, start + len(body), 0, compression, step > 1, 8)
        for axis in "XYZCTVSM":
            size = stored[axis] * step if axis in stored else 1
            entry += struct.pack("<4siifi", axis.encode(), place.get(axis, 0), size, 0, stored.get(axis, 1))
        body += segment(b"ZISRAWSUBBLOCK", struct.pack("<iiq", 0, 0, len(data)) + entry.ljust(240, b"\0") + data)
        entries.append(entry)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    header = struct.pack("<ii8x32xiqqiq", 1, 0, 0, start + len(body), 32 + 512, 0, 0).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + metadata + body + directory)
    return path


def write_lif(path, images):
    """Each image is a name, its pixels, and for each axis Leica's number of it, or C, or RGB."""
    elements, blocks = "", b""
    for number, (name, pixels, axes) in enumerate(images):
        channels, dimensions = [(0, 0, "Gray")], ""
        for axis, size, stride in zip(axes, pixels.shape, pixels.strides, strict=True):
            if axis in ("C", "RGB"):
                channels = [(n * stride, (3 - n) * (axis == "RGB"), ("DAPI", "GFP", "")[n]) for n in range(size)]
                continue
            step, unit = {3: (2e-6, "m"), 4: (30, "s")}.get(axis, (5e-7, "m"))
            dimensions += (
                f'<DimensionDescription DimID="{axis}" NumberOfElements="{size}" Origin="0" '
                f'Length="{step * (size - 1)}" Unit="{unit}" BytesInc="{stride}" BitInc="0"/>'
            )
        listed = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{8 * pixels.itemsize}" BytesInc="{at}">'
            f"<ChannelProperty><Key>DyeName</Key><Value>Leica/{dye}</Value></ChannelProperty></ChannelDescription>"
            for at, tag, dye in channels
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{listed}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="{number}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 16, 0x2A, pixels.nbytes, 0x2A, 1) + str(number).encode("utf-16-le")
        blocks += pixels.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{elements}</Children></Element>'
    xml += "</LMSDataContainerHeader>"
    path.write_bytes(struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks)
    return path


def write(path, pixels):
    """Write pixels with the axes TCZYX."""
    if path.suffix == ".lif":
        return write_lif(path, [("A1", np.ascontiguousarray(pixels.swapaxes(1, 2)), [4, 3, "C", 2, 1])])
    return write_czi(path, [(pixels[at], dict(zip("TCZ", at, strict=True))) for at in np.ndindex(pixels.shape[:3])], 6)


def real(name):
    if not (path := Path(os.environ.get("GNNSEG_FORMATS", "absent")) / "vendors" / name).exists():
        pytest.skip("GNNSEG_FORMATS does not name the folder of example files")
    return path


@pytest.mark.parametrize("name", ["é a.CZI", "é a.lif"])
def test_a_file_opens_lazily_with_its_axes_calibration_and_names(tmp_path, name):
    image = open_image(write(tmp_path / name, PIXELS))
    assert (image.axes, image.unit, image.interval, image.channel_names) == ("TCZYX", "µm", 30, ("DAPI", "GFP"))
    assert image.spacing == pytest.approx({"Z": 2, "Y": 0.5, "X": 0.5})
    sent = pickle.dumps(image.data)
    assert len(sent) < 1000
    for index in (..., 1, np.s_[-1, :, 1:, 5:9, ::-3], np.s_[..., 3, 4], np.s_[:0], np.s_[:, [1, 0]]):
        assert_array_equal(pickle.loads(sent)[index], PIXELS[index], strict=True)
    write(tmp_path / name, PIXELS[:, :, :2])
    assert_array_equal(read_image(tmp_path / name).data, PIXELS[:, :, :2])


def test_a_czi_mosaic_is_stitched_from_the_tiles_that_are_needed(tmp_path, monkeypatch):
    first, second, coarse = PIXELS[0, 0]
    tiles = [(second, {"Y": -95, "X": 75, "M": 1}), (first, {"Y": -100, "X": 50})]
    path = write_czi(tmp_path / "a.czi", [*tiles, (coarse[:13, :28], {"Y": -100, "X": 50, "step": 2})])
    expected = np.zeros((25, 55), np.uint16)
    expected[:20, :30], expected[5:, 25:] = first, second
    ((levels, options, _),) = read_layers(str(path))
    assert options["multiscale"]
    assert_array_equal(levels[0], expected)
    assert_array_equal(levels[1], coarse[:13, :28])
    read, read_tile = [], zeiss.read_tile
    monkeypatch.setattr(zeiss, "read_tile", lambda *given: read.append(given) or read_tile(*given))
    assert_array_equal(levels[0][7:22, 30:40], expected[7:22, 30:40])
    assert len(read) == 1


def test_scenes_views_and_tiles_are_series(tmp_path):
    planes = PIXELS[:, :, 0]
    czi = write_czi(tmp_path / "a.czi", [(planes[s, v], {"S": s, "V": v, "X": 900 * s}) for s, v in np.ndindex(2, 2)])
    lif = write_lif(tmp_path / "a.lif", [("scan", pixels.copy(), [10, 2, 1]) for pixels in planes])
    for path, last in ((czi, "B2 view 1"), (lif, "scan tile 1")):
        with pytest.raises(ValueError, match=f"holds 4 series. Pass series=.*3: '{last}', uint16 of shape .20, 30"):
            gs.segment(path)
        with pytest.raises(ValueError, match="no series 4"):
            gs.segment(path, series=4)
        layers = read_layers(str(path))
        assert_array_equal([data for data, _, _ in layers], planes.reshape(4, 20, 30))
        assert [options.get("visible", True) for _, options, _ in layers] == [False, False, False, True]


@pytest.mark.parametrize("compression", [0, 6])
def test_colour_pictures_come_with_red_first(tmp_path, compression):
    rgb = np.moveaxis(PIXELS[0, 0], 0, -1).astype(np.uint8)
    czi = write_czi(tmp_path / "a.czi", [(rgb, {})], compression)
    for path in (czi, write_lif(tmp_path / "a.lif", [("a", rgb[..., ::-1].copy(), [2, 1, "RGB"])])):
        ((data, options, _),) = read_layers(str(path))
        assert options["rgb"]
        assert_array_equal(data, rgb)


@pytest.mark.parametrize("name", ["a.czi", "a.lif", "cluster.nd2", "RGB-multichannel.czi", "wavelength-sweep.lif"])
def test_a_damaged_file_gets_one_line_with_the_cause(tmp_path, name):
    whole = (write(tmp_path / name, PIXELS) if name.startswith("a.") else real(name)).read_bytes()
    for share in (0.01, 0.5, 0.9):
        (path := tmp_path / name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ValueError, match=f"^cannot read .*{name}: it is truncated or damaged.*again.$"):
            get_reader(str(path))(str(path))
    path.write_text("another kind of file")
    assert get_reader(str(path)) is None
    with pytest.raises(ValueError, match="it is not in the format"):
        open_image(path)


def test_a_batch_and_a_stream_find_the_nuclei_of_the_named_channel(tmp_path):
    y, x = np.ogrid[:64, :64]
    pixels = np.random.default_rng(0).integers(100, 200, (1, 2, 1, 64, 64), np.uint16)
    pixels[0, 1, 0][np.hypot(y % 32 - 16, x % 32 - 16) < 8] += 2000
    paths = [str(write(tmp_path / name, pixels)) for name in ("a.czi", "b.lif")]
    assert main(["segment", *paths, "-o", str(tmp_path / "labels"), "--channels", "GFP", "--model", "nuclei"]) == 0
    for name in ("a.tif", "b.tif"):
        labels = read_image(tmp_path / "labels" / name)
        assert (labels.data.max(), labels.spacing) == (4, pytest.approx({"Y": 0.5, "X": 0.5}))
    assert np.max(gs.segment(paths[0], channels="GFP", model="nuclei", out=tmp_path / "a.zarr", progress=False)) == 4


def test_real_czi_files():
    image = read_image(path := real("s_1_t_1_c_1_z_1.czi"))
    assert_array_equal(image.data, czifile.imread(path).squeeze())
    assert (image.axes, image.channel_names, image.spacing["X"]) == ("YX", ("Bright",), pytest.approx(1.08333, 1e-4))
    layers = read_layers(str(path := real("RGB-multichannel.czi")))
    assert_array_equal([data for data, _, _ in layers], czifile.imread(path).squeeze())
    assert layers[1][1]["name"] == "RGB-multichannel ScanRegion0 Pol_0"


def test_a_real_nd2_file(tmp_path, monkeypatch):
    image, expected = read_image(path := real("cluster.nd2")), nd2.imread(path).swapaxes(1, 2)
    assert_array_equal(image.data, expected)
    assert (image.axes, image.channel_names) == ("TCZYX", ("5-FAM/pH 9.0", "FM 4-64/2% CHAPS"))
    assert image.spacing == pytest.approx({"Z": 0.5, "Y": 0.1678, "X": 0.1678}, 1e-3)
    assert image.interval == pytest.approx(10.6, 0.05)
    # No file with stage positions is at hand, so this one's outer loop stands in for them.
    monkeypatch.setitem(nikon._AXES, "T", "position")
    (tmp_path / "a.nd2").write_bytes(path.read_bytes())
    assert_array_equal(read_image(tmp_path / "a.nd2", series=2).data, expected[2])


def test_a_real_lif_file_has_its_wavelengths_as_channels():
    for series, axes in enumerate(["CYX", "CYX", "TCZYX"]):
        image = read_image(path := real("wavelength-sweep.lif"), series=series)
        assert_array_equal(image.data, liffile.imread(path, series))
        assert image.axes == axes
    assert (image.channel_names[:2], image.interval) == (("550 nm", "555 nm"), 80.91)
    assert image.spacing == pytest.approx({"Z": 0.5, "Y": 0.1048, "X": 0.1048}, 1e-3)


def test_the_reader_keeps_the_levels_of_a_small_tiff(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(PIXELS[0, 0, 0], subifds=1)
        file.write(PIXELS[0, 0, 0, ::2, ::2], subfiletype=1)
    ((levels, options, _),) = read_layers(str(tmp_path / "a.ome.tif"))
    assert options["multiscale"]
    assert_array_equal(levels[1], PIXELS[0, 0, 0, ::2, ::2])


def test_the_reader_leaves_to_others_what_it_cannot_open(tmp_path):
    for folder in ("notes", "frames", "empty.zarr"):
        (tmp_path / folder).mkdir()
    (tmp_path / "notes/a.txt").touch()
    (tmp_path / "text.tif").write_text("no picture")
    tifffile.imwrite(tmp_path / "frames/1.tif", PIXELS[0, 0, 0])
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["areas"] = [1, 2]
    names = ["notes", "frames", "empty.zarr", "text.tif", "table.h5", "absent.tif", "frames/1.tif"]
    assert [name for name in names if get_reader(str(tmp_path / name))] == ["frames", "frames/1.tif"]
