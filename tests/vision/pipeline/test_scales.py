"""Mosaics, enlargements and large training images."""

import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import vision
from tests.support.scenes import scene
from vision._pipeline import planning, tiles
from vision._pipeline.scales import Magnification
from vision._pipeline.sources import Source
from vision.descriptors import ColourAndArea, LocalContrasts
from vision.models import NeuralCRF, PatchCRF
from vision.patches import SLIC
from vision.resizing import resized

pytestmark = pytest.mark.end_to_end


def cells(seed, shape=(96, 96)):
    """Thin dark walls between grainy cells."""
    rng = np.random.default_rng(seed)
    field = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 4)
    mask = cv2.morphologyEx(np.uint8(field > 0), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.float32(100 - 50.0 * mask + rng.normal(0, 10, shape)), mask.astype(int)


def light(**options):
    return vision.Segmenter(descriptors=[LocalContrasts()], model=NeuralCRF(n_folds=2), **options)


def enlarged(image, factor):
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)


def iou(model, image, mask, **options):
    return model.evaluate([image], [mask], **options).mean_iou


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    light().fit(*zip(*map(cells, range(3)), strict=True)).save(path)
    return vision.load(path)


@pytest.mark.parametrize("shape", [(200, 300), (40, 700)])
def test_more_of_the_same_is_labelled_as_well_as_a_training_image(model, shape):
    image, mask = cells(9, shape)
    assert model.label(image).scale.factor == 1
    assert (
        iou(model, image, mask)
        > iou(model, *cells(8)) - 0.02
        > iou(model, image, mask, scale="fit")
    )


@pytest.mark.parametrize(("side", "factor"), [(96, 3), (96, 1.6), (192, 2)])
def test_an_enlargement_is_shrunk_to_the_training_magnification(model, side, factor):
    found = model.label(enlarged(cells(9, (side, side))[0], factor))
    assert found.scale.factor == pytest.approx(1 / factor, rel=0.01)


def test_a_mosaic_that_is_emptier_than_the_training_images_is_no_enlargement():
    def spotted(side, count):
        rng, spots = np.random.default_rng(0), np.zeros((side, side))
        spots.put(rng.integers(spots.size, size=count), 900)
        image = cv2.GaussianBlur(spots, (0, 0), 6) + rng.normal(size=spots.shape)
        return Source.of(image[..., None], "")

    known = Magnification(1, 200, 200)
    known.learn([known.sample(spotted(200, 12).picture((200, 200)))])
    assert known.chosen(spotted(400, 9), 200 * 200).factor == 1


def test_a_mosaics_answers_agree_with_each_other_and_whatever_the_threads(model):
    image = enlarged(cells(9, (130, 150))[0], 2)
    found = model.label(image, scale=0.5)
    labels, probabilities = found.labels(), found.probabilities()
    assert len(found.windows) == 4 and labels.shape == image.shape
    assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    assert (labels == probabilities.argmax(axis=2)).mean() > 0.999
    found.n_jobs = 1
    assert_array_equal(found.labels(), labels)
    shown = found.patches.mean(resized(probabilities, found.picture.shape))
    assert np.abs(found.patch_probabilities - shown).mean() < 0.03
    assert '"size": [300, 260]' in vision.view(model, [image]).html


@pytest.mark.parametrize("shape", [(50, 70), (3, 400), (400, 3), (21, 21)])
@pytest.mark.parametrize("factor", [1, 2.3])
def test_tiles_that_agree_blend_into_the_whole(shape, factor, monkeypatch):
    monkeypatch.setattr(tiles, "_BAND_VALUES", 2000)
    whole = np.random.default_rng(0).random((*shape, 3), np.float32)
    windows, size = tiles.tiles_of(shape, 16, 20), tuple(round(factor * side) for side in shape)
    bands = tiles.rebanded(tiles.blended(shape, windows, (whole[w] for w in windows)), shape, size)
    found = np.concatenate([band.probabilities() for band in bands])
    assert_allclose(found, resized(whole, size), atol=1e-4)


@pytest.mark.parametrize("shape", [(38, 53), (17, 29), (50, 70), (111, 151)])
def test_a_window_is_part_of_the_resized_image(shape):
    source = Source.of(np.random.default_rng(0).random((50, 70, 2), np.float32), "")
    for window in np.s_[3:16, 7:20], np.s_[0:1, 5 : shape[1]], np.s_[9 : shape[0], 0:4]:
        found = source.read(shape, window)[0]
        assert_allclose(found, resized(source.pixels, shape)[window], atol=2e-3)


def test_tiles_that_disagree_leave_no_seam():
    windows = tiles.tiles_of((160, 1000), 160, 160)
    opinions = (np.full((160, 160, 1), k % 2, np.float32) for k in range(len(windows)))
    band = next(tiles.blended((160, 1000), windows, opinions))
    assert np.ptp(band) == pytest.approx(1) and np.abs(np.diff(band, axis=1)).max() < 0.15


def test_the_pixel_size_in_files_sets_the_scale(tmp_path):
    def saved(name, image, microns):
        options = {"imagej": True, "resolution": (1 / microns,) * 2, "metadata": {"unit": "um"}}
        tifffile.imwrite(tmp_path / name, image, **options)
        return tmp_path / name

    images, masks = zip(*map(cells, range(2)), strict=True)
    files = vision.datasets.Images.of([saved(f"{i}.tif", x, 0.5) for i, x in enumerate(images)])
    model = vision.Segmenter("acmst", SLIC(30), [ColourAndArea()], model=PatchCRF(1))
    coarse = vision.datasets.Images.of(saved("coarse.tif", enlarged(images[0], 0.8), 0.625))
    (scale,) = model.fit(files, masks).map(lambda found: found.scale, coarse)
    assert scale.factor == pytest.approx(1.25) and scale.shape == (96, 96)


@pytest.fixture
def small_limits(monkeypatch):
    """A tenth of the usual sides, so that small images count as large."""
    monkeypatch.setattr(planning, "LARGEST_WHOLE", 10_000)
    monkeypatch.setattr(planning, "TILE_SIDE", 70)
    monkeypatch.setattr(planning, "SMALLEST_TILE_SIDE", 32)
    default = vision._pipeline.presets.preset("default")._replace(most_pixels=4000)
    monkeypatch.setattr(vision._pipeline.presets, "preset", lambda _: default)


@pytest.mark.parametrize("shapes", [[(210, 280)], [(60, 60), (60, 60), (200, 200)]])
@pytest.mark.usefixtures("small_limits")
def test_large_training_images_keep_their_thin_lines(model, shapes):
    trained = light().fit(*zip(*map(cells, range(3), shapes), strict=True))
    assert trained.front_end_.magnification.height <= 70
    assert iou(trained, *cells(8)) > iou(model, *cells(8)) - 0.04


@pytest.mark.usefixtures("small_limits")
def test_large_training_images_keep_a_grain_that_tells_coarse_classes_apart():
    rows, columns = np.mgrid[:280, :280]
    noise = np.random.default_rng(0).normal(0, 0.3, (2, 280, 280))
    masks = [(columns > 140).astype(int), (rows > 140).astype(int)]
    images = [mask * ((rows + columns) % 2 - 0.5) + x for mask, x in zip(masks, noise, strict=True)]
    assert iou(light().fit(images[:1], masks[:1]), images[1], masks[1]) > 0.9


@pytest.mark.parametrize("shape", [(640, 960), (1700, 500), (20, 30_000)])
def test_training_tiles_cover_each_pixel_once(shape):
    plan = planning.Plan(10**7, Magnification(1, 400, 400), False, (1, 10**7))
    size, windows = plan.cut(Source.of(covered := np.zeros((*shape, 1), np.uint8), ""))
    for window in windows:
        covered[window] += 1
        assert 110_000 < covered[window].size < 230_000
    assert size == shape and (covered == 1).all()


def test_too_many_tiles_are_thinned_without_losing_a_rare_class():
    classes = [np.array([-1])] * 5 + [np.array([0, -1])] * 90 + [np.array([0, 1])]
    chosen = planning.varied(classes, 4)
    assert len(chosen) == 4 and min(chosen) >= 5 and 95 in chosen


def test_a_sky_is_a_layout_and_the_frames_of_a_film_are_not():
    sky, film = np.ones((2, 10, 4, 4, 2))
    sky[:, :2, :, 0] = sky[:, 2:, :, 1] = 200
    film[..., 0], film[:, 1, 0], film[:, 2, 2] = 200, (1, 200), (1, 200)
    assert planning._has_layout(sky) and not planning._has_layout(film)


def test_a_model_of_format_version_1_shrinks_unless_it_is_told_the_scale():
    model = vision.load(Path(__file__).parents[2] / "stored" / "segmenter-weak-version-1.npz")
    image, mask = scene(3, (150, 200))
    assert model.label(image).scale.shape == (48, 64)
    assert model.score([image], [mask], scale=1) > 0.9


@pytest.mark.parametrize("scale", [0, -1, "auto", np.nan, True, 1000])
def test_bad_scales_are_refused(model, scale):
    with pytest.raises(vision.VisionError, match="scale"):
        model.predict([cells(0)[0]], scale=scale)


@pytest.mark.parametrize("step", ["divide", "predict_pixels"])
def test_two_images_are_labelled_at_the_same_time(model, monkeypatch, step):
    kind = SLIC if step == "divide" else NeuralCRF
    both, method = threading.Barrier(2, timeout=20), getattr(kind, step)

    def meeting(*arguments):
        both.wait()
        return method(*arguments)

    monkeypatch.setattr(kind, step, meeting)
    monkeypatch.setattr(model, "n_jobs", 2)
    assert len(model.predict([cells(5)[0], cells(6)[0]], scale=1)) == 2
