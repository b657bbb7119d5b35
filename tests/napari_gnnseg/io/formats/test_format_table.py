from importlib.resources import files

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

from napari_gnnseg.io.exports import EXPORTS
from napari_gnnseg.io.formats import FORMATS, LABEL_SUFFIXES, PICTURE, STACK_SUFFIXES
from napari_gnnseg.io.image_file import ImageFile
from napari_gnnseg.io.registry import read_image, write_labels
from napari_gnnseg.plugin.reader_writer import read_layers


def test_napari_s_manifest_lists_the_suffixes_of_the_table():
    manifest = yaml.safe_load((files("napari_gnnseg") / "napari.yaml").read_text())["contributions"]
    (_, reader), (writer, exporter, _) = manifest["readers"], manifest["writers"]
    # Pictures that cannot hold labels are left to napari's own reader.
    read = [suffix for one in FORMATS for suffix in (one.label_suffixes if one is PICTURE else one.suffixes)]
    assert sorted(reader["filename_patterns"]) == sorted(f"*{suffix}" for suffix in read)
    assert writer["filename_extensions"] == list(STACK_SUFFIXES)
    assert exporter["filename_extensions"] == [one.suffix for one in EXPORTS if one.suffix and not one.needs_image]


@pytest.mark.parametrize("suffix", LABEL_SUFFIXES)
def test_every_format_gives_back_its_labels_and_knows_them_for_ours(tmp_path, suffix):
    path, ids = tmp_path / f"a{suffix}", np.arange(48, dtype=np.uint16).reshape(6, 8)
    write_labels(path, ImageFile(ids, "YX", provenance={"holds": "labels"}))
    found = read_image(path, ids=True)
    assert_array_equal(found.data, ids)
    assert found.provenance == {"holds": "labels"}
    assert [kind for _, _, kind in read_layers(str(path))] == ["labels"]
