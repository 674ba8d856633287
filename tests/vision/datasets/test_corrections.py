"""Strokes with the legend that LabelView saves, and strokes over masks."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import vision
from vision import VisionError, load_dataset
from vision.cli import main
from vision.datasets import Images
from vision.descriptors import ColourAndArea
from vision.patches import Grid

pytestmark = pytest.mark.end_to_end
HALVES = np.uint8(np.indices((12, 12))[1] >= 6)
NAMES = ["land", "sea"]


def write(name, pixels):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(name)


def row(value, ground=0):
    pixels = np.broadcast_to(ground, HALVES.shape).astype(int)
    pixels[2] = value
    return pixels


def name_classes(legend):
    Path("strokes/legend.json").write_text(json.dumps(legend))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """a has a mask, b a mask and strokes, c strokes, and d nothing."""
    monkeypatch.chdir(tmp_path)
    for name in "abcd":
        write(f"images/{name}.png", 50 + 100 * HALVES)
    for name in "masks/a.png", "masks/b.png":
        write(name, HALVES)
    write("strokes/b.png", row(1))
    write("strokes/c.png", row(2))
    name_classes({"sea": 1, "land": 2})


def test_the_saved_legend_names_the_classes_and_others_match_it_by_name():
    masks = load_dataset("images", strokes="strokes")[1]
    assert (masks.legend.names, masks.legend.kind) == (("sea", "land"), "strokes")
    assert load_dataset("images", strokes=["strokes/b.png"])[1].legend == masks.legend
    masks = load_dataset("images", strokes="strokes", legend=NAMES)[1]
    assert_array_equal(list(masks), [row(1, -1), row(0, -1)])
    with pytest.raises(VisionError, match="'sea' is not in the legend"):
        load_dataset("images", strokes="strokes", legend=["land", "lake"])
    write("more/a.png", row(1))
    Path("more/legend.json").write_text('{"land": 1, "sea": 2}')
    with pytest.raises(VisionError, match="need one legend"):
        load_dataset("images", strokes=["strokes", "more"])


def test_strokes_overrule_masks():
    images, masks = load_dataset("images", "masks", strokes="strokes", legend=NAMES)
    assert [path.stem for path in images.paths] == ["a", "b", "c"]
    assert_array_equal(list(masks), [HALVES, row(1, HALVES), row(0, -1)])
    assert masks.counts.tolist() == [[72, 72, 0], [66, 78, 0], [12, 0, 132]]
    assert_array_equal(masks.under(NAMES[::-1], None)[1], 1 - row(1, HALVES))
    with pytest.raises(VisionError, match="give the legend that names the masks' classes"):
        load_dataset("images", "masks", strokes="strokes")
    Path("strokes/legend.json").unlink()  # so they count the masks' classes from 1
    masks = load_dataset("images", "masks", strokes="strokes", subset=["b", "c"])[1]
    assert_array_equal(list(masks), [row(0, HALVES), row(1, -1)])


@pytest.mark.parametrize("values", [(0, 255), ((0, 0, 0), (0, 0, 255))])
def test_a_class_from_the_page_follows_those_of_masks_beside_other_images(values):
    legend = dict(zip(NAMES, values, strict=True))
    write("flat/e.jpg", 50 + 100 * HALVES)
    write("flat/e.png", np.array(values)[HALVES])
    write("strokes/e.png", row(3))
    name_classes({"land": 1, "sea": 2, "boat": 3, "unused": 4})
    masks = load_dataset(["flat", "images"], "flat", strokes="strokes", legend=legend)[1]
    assert masks.legend.names == (*NAMES, "boat") and len({*masks.legend.colours}) == 3
    assert_array_equal(list(masks), [row(2, HALVES), row(0, -1), row(1, -1)])


def test_train_takes_annotations_and_strokes():
    sea = {"label": "sea", "shape_type": "rectangle", "points": [[6, 0], [11, 11]]}
    write("drawn/e.png", 50 + 100 * HALVES)
    Path("drawn/e.json").write_text(json.dumps({"shapes": [sea]}))
    name_classes({"background": 0, "sea": 1})
    options = "--images drawn --images images --masks drawn --strokes strokes --preset independent"
    assert main(["train", *options.split(), "-o", "model.npz"]) == 0
    assert vision.load("model.npz").legend_.names == ("background", "sea")
    masks = load_dataset(["drawn", "images"], "drawn", strokes="strokes")[1]
    assert_array_equal(list(masks), [HALVES, row(0, -1), row(1, -1)])


def test_fit_takes_arrays_of_both():
    image, model = 50 + 100 * HALVES, vision.Segmenter("independent", Grid(3, 3), [ColourAndArea()])
    wrong = 3 + 4 * row(1, np.zeros_like(HALVES)) * HALVES
    model.fit([image], [wrong], strokes=[7 * HALVES])
    assert_array_equal(model.predict([image])[0], 3 + 4 * HALVES)


def test_a_page_of_some_slices_does_not_erase_the_strokes_of_others():
    for name, pixels in ("images/s.tif", HALVES), ("strokes/s.tif", row(1)):
        tifffile.imwrite(name, np.uint8([pixels] * 2), imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(VisionError, match="would erase"):
        vision.view(None, Images.of("images/s.tif")[:1], strokes="strokes")
