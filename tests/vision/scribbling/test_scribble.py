"""Labelling from strokes, and the commands that work on one image."""

import pickle
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import vision
from vision.cli import main
from vision.errors import VisionError
from vision.scribbling import session

ROWS, COLUMNS = np.indices((90, 130))
DISC = np.hypot(ROWS - 45, COLUMNS - 40) < 28
TRUTH = np.where(DISC, 7, 200)
STROKES = np.zeros(DISC.shape, np.uint8)
STROKES[44:46, 30:50], STROKES[20:70, 110:112] = 7, 200


def noisy(inside, outside, noise=6.0, region=DISC):
    clean = np.where(region[..., None], inside, outside)
    return clean + np.random.default_rng(0).normal(0, noise, clean.shape)


PHOTOGRAPH = noisy([180, 70, 60], [70, 130, 90]).astype(np.uint8)


@pytest.mark.parametrize(
    "image",
    [
        PHOTOGRAPH,
        np.asfortranarray(PHOTOGRAPH / 255),
        np.dstack([PHOTOGRAPH, np.full(DISC.shape, 255, np.uint8)]),
        noisy([150], [90])[..., 0].astype(np.uint8),
        noisy([3300], [3000], 30).astype(">u2"),
        noisy([-900, 5], [-600, 5], 30),
        DISC,
    ],
    ids=["rgb", "float", "rgba", "grey", "12-bit", "signed", "boolean"],
)
def test_two_strokes_find_a_disc_in_their_own_numbers(image):
    assert np.mean(vision.scribble(image, STROKES) == TRUTH) > 0.99


@pytest.mark.parametrize("noise", [0, 1])
def test_small_discs_without_grain_are_not_flooded(noise):
    distances = np.hypot(ROWS % 30 - 15, COLUMNS % 32 - 16)
    strokes = np.select([distances < 2, ROWS % 30 == 0], [2, 1])
    found = vision.scribble(noisy([1600], [1000], noise, distances < 7), strokes)
    assert np.mean((found == 2) == (distances < 7)) > 0.995


@pytest.mark.parametrize("channel", [0, 4, 8])
def test_one_faint_channel_among_many_loud_ones_is_enough(channel):
    image = np.random.default_rng(1).normal(30_000, 3000, (*DISC.shape, 9))
    image[..., channel] = noisy([300], [200], 10)[..., 0]
    assert np.mean(vision.scribble(image.astype(np.uint16), STROKES) == TRUTH) > 0.98


def test_texture_separates_regions_of_the_same_mean():
    grain = noisy([128], [128], np.where(DISC, 15, 3)[..., None])
    labels = vision.scribble(grain.astype(np.uint8), STROKES, n_patches=300)
    assert np.mean(labels == TRUTH) > 0.93


def test_a_stroke_on_one_cell_finds_the_others():
    cells = np.hypot(ROWS % 30 - 15, COLUMNS % 32 - 15) < 8
    strokes = np.zeros(cells.shape, int)
    strokes[15, 12:18], strokes[30, 5:60] = 1, 2
    labels = vision.scribble(noisy([170], [60], region=cells).astype(np.uint8), strokes)
    assert (labels[15::30, 15::32] == 1).all() and np.mean((labels == 1) == cells) > 0.95


def test_an_edge_separates_things_that_look_the_same():
    image = np.where(np.abs(COLUMNS - 30) < 2, 0, 200).astype(np.uint8)
    strokes = np.zeros(image.shape, int)
    strokes[40:50, 20], strokes[40:50, 120] = 1, 2
    labels = vision.scribble(image, strokes)
    assert (labels[:, :24] == 1).all() and (labels[:, 37:] == 2).all()


def test_strokes_that_share_a_patch_keep_their_pixels_and_divide_it():
    strokes = np.zeros((40, 40), int)
    strokes[:, 18], strokes[:, 21] = 1, 2
    labels = vision.scribble(np.zeros((40, 40)), strokes, n_patches=1)
    assert (labels[:, :19] == 1).all() and (labels[:, 21:] == 2).all()


def test_scattered_single_pixels_of_many_classes_keep_their_labels():
    rng = np.random.default_rng(0)
    strokes = (rng.integers(1, 100, DISC.shape) * (rng.random(DISC.shape) < 0.05)).astype(np.uint8)
    scribbler = vision.Scribbler(PHOTOGRAPH, n_patches=100)
    labels, probabilities = scribbler.predict(strokes), scribbler.predict_proba(strokes)
    assert np.array_equal(labels[strokes > 0], strokes[strokes > 0])
    assert np.array_equal(np.unique(strokes)[1:][probabilities.argmax(axis=2)], labels)
    assert np.allclose(probabilities.sum(axis=2), 1, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (2, 2, 5), (1, 200_000, 3)])
def test_any_shape_works_with_one_class_or_two(shape):
    scribbler, strokes = vision.Scribbler(np.ones(shape), n_patches=50), np.zeros(shape[:2], int)
    strokes[0, 0] = 70_000
    assert np.array_equal(scribbler.predict(strokes), np.full(shape[:2], 70_000))
    assert np.allclose(scribbler.predict_proba(strokes), 1)
    strokes[-1, -1] = 3
    assert set(np.unique(scribbler.predict(strokes))) == set(np.unique(strokes)) - {0}


def test_a_large_image_with_hairline_strokes_is_enlarged_along_its_edges():
    rows, columns = np.ogrid[:1000, :1400]
    disc, strokes = np.hypot(rows - 500, columns - 500) < 300, np.zeros((1000, 1400), np.uint8)
    strokes[501, 400:600], strokes[200:800, 1201] = 1, 2
    image = np.array([[60, 140, 90], [200, 60, 50]], np.uint8)[disc.astype(int)]
    small = cv2.resize(disc.view(np.uint8), (458, 327), interpolation=cv2.INTER_NEAREST_EXACT)
    blocky = cv2.resize(small, (1400, 1000), interpolation=cv2.INTER_NEAREST_EXACT)
    assert np.sum((vision.scribble(image, strokes) == 1) != disc) < np.sum(blocky != disc) / 3


def test_further_strokes_reuse_the_descriptors_and_leave_no_trace(monkeypatch):
    expected, scribbler = vision.scribble(PHOTOGRAPH, STROKES), vision.Scribbler(PHOTOGRAPH)
    monkeypatch.delattr(session, "SLIC")
    monkeypatch.delattr(session, "Field")
    more = STROKES.copy()
    more[80:82, 5:40] = 9
    assert np.mean(scribbler.predict(more) == 9) > 0.05
    assert np.array_equal(pickle.loads(pickle.dumps(scribbler)).predict(STROKES), expected)


@pytest.mark.parametrize(
    ("strokes", "cause"),
    [
        (STROKES.T, "shaped"),
        (0 * STROKES, "no strokes"),
        (STROKES / 3, "whole numbers"),
        (ROWS * 3 + COLUMNS, "limit is 255"),
    ],
)
def test_bad_scribbles_are_refused(strokes, cause):
    with pytest.raises(VisionError, match=cause):
        vision.scribble(PHOTOGRAPH, strokes, n_patches=20)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTOGRAPH).save("image.png")
    Image.fromarray(STROKES).save("strokes.png")
    coarse = cv2.resize(DISC.astype(np.float32), (13, 9), interpolation=cv2.INTER_AREA)
    np.save("coarse.npy", np.dstack([1 - coarse, coarse]))


@pytest.mark.usefixtures("folder")
class TestCommands:
    def test_scribble_writes_the_strokes_numbers_or_probabilities(self):
        for output in "labels.png", "p.npy":
            assert main(f"scribble image.png strokes.png -o {output} --overlay o.jpg".split()) == 0
        assert np.array_equal(Image.open("labels.png"), vision.scribble(PHOTOGRAPH, STROKES))
        assert np.array_equal(np.load("p.npy"), vision.Scribbler(PHOTOGRAPH).predict_proba(STROKES))
        assert Image.open("o.jpg").width == 130

    @pytest.mark.parametrize(
        "command", ["scribble map.tif strokes.png", "refine map.tif coarse.npy"]
    )
    def test_labels_of_a_geotiff_keep_its_place_and_its_gaps(self, command):
        place, image = (0, 0, 0, 4e5, 5e6, 0), PHOTOGRAPH.clip(1)
        image[:5] = 0
        tags = [(33922, "d", 6, place), (42113, "s", 0, "0")]
        tifffile.imwrite("map.tif", image, extratags=tags)
        for output in "labels.tif", "labels.png":
            assert main([*command.split(), "-o", output]) == 0
        with tifffile.TiffFile("labels.tif") as tiff:
            assert tiff.pages.first.tags[33922].value == place
            assert np.array_equal(tiff.asarray() == tiff.pages.first.nodata, ROWS < 5)
            assert np.array_equal(tiff.asarray(), Image.open("labels.png"))

    def test_paint_on_a_clear_layer_keeps_its_colours(self):
        palette = np.zeros((256, 4), np.uint8)
        palette[7], palette[200] = (255, 0, 0, 255), (0, 0, 255, 255)
        Image.fromarray(palette[STROKES]).save("paint.png")
        assert main(["scribble", "image.png", "paint.png", "-o", "labels.png"]) == 0
        assert np.mean(np.array(Image.open("labels.png").convert("RGBA")) == palette[TRUTH]) > 0.99
        assert np.mean(vision.scribble(PHOTOGRAPH, palette[STROKES]) == DISC) > 0.99

    def test_a_palette_file_keeps_its_indices_and_colours(self):
        palette, strokes = np.zeros((256, 3), np.uint8), Image.fromarray(STROKES)
        palette[7], palette[200] = (255, 0, 0), (0, 0, 255)
        strokes.putpalette(palette.tobytes())
        strokes.save("palette.png")
        assert main(["scribble", "image.png", "palette.png", "-o", "labels.png"]) == 0
        expected = vision.scribble(PHOTOGRAPH, STROKES)
        assert np.array_equal(Image.open("labels.png"), expected)
        assert np.array_equal(Image.open("labels.png").convert("RGB"), palette[expected])

    def test_refine_writes_labels_or_probabilities(self):
        for output in "labels.png", "p.npy":
            assert main(f"refine image.png coarse.npy -o {output}".split()) == 0
        assert np.array_equal(np.load("p.npy"), vision.refine(PHOTOGRAPH, np.load("coarse.npy")))
        assert np.mean(np.array(Image.open("labels.png")) == DISC) > 0.99

    @pytest.mark.parametrize(
        ("command", "message"),
        [
            ("scribble image.png strokes.png -o a.jpg", "a.jpg: must end in .png"),
            ("scribble image.png strokes.png -o strokes.png", "strokes.png: is an input"),
            ("scribble image.png strokes.png -o a.png --overlay a.png", "a.png: is named as both"),
            ("scribble image.png strokes.png -o a.png --overlay a.txt", "a.txt: the extension"),
            ("scribble image.png small.png -o a.png", "small.png: the scribbles are shaped"),
            ("scribble image.png missing.png -o a.png", "missing.png: No such file"),
            ("refine image.png logits.npy -o a.png", "logits.npy: the probabilities"),
            ("refine image.png strokes.png -o a.png", "strokes.png: "),
        ],
    )
    def test_a_refusal_names_the_file_and_writes_nothing(self, command, message, capsys):
        Image.fromarray(STROKES[:50]).save("small.png")
        np.save("logits.npy", np.full((9, 13, 2), -3.0))
        assert main(command.split()) == 2
        assert capsys.readouterr().err.startswith(f"fgraph-vision: {message}")
        assert not list(Path().glob("a.*"))

    def test_the_example_finds_what_no_stroke_touches(self, monkeypatch):
        monkeypatch.setattr(sys, "argv", ["scribble.py", "-o", "out.png"])
        found = runpy.run_path(str(Path(__file__).parents[3] / "examples/scribble.py"))
        places = {"face": (130, 250), "suit": (480, 110), "helmet": (480, 400), "flag": (120, 10)}
        assert [found["legend"].names[found["labels"][at] - 1] for at in places.values()] == [
            *places
        ]
        assert Image.open("out.png").width > 1024
