"""The networks and the field on single pixels, and the default preset's choice of them."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import log_softmax, softmax
from skimage.data import coins

import vision
from tests.support.scenes import scene, scenes
from vision.descriptors import LocalContrasts
from vision.models import NeuralCRF, PixelCRF
from vision.models.neural import opinions
from vision.models.pixelwise import _layers, calibration, field, tracing
from vision.models.pixelwise.unet import UNet
from vision.sheets import are_masks, block_folds, stroke_folds, stroke_numbers, typical_weights

end_to_end = pytest.mark.end_to_end


def walls(seed, shape=(96, 96), noise=25):
    """Thin dark walls between grainy cells."""
    rng = np.random.default_rng(seed)
    hills = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 5)
    mask = cv2.morphologyEx(np.uint8(hills > 0), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.float32(500 - 50.0 * mask + rng.normal(0, noise, shape)), mask.astype(int)


def dabs(mask, count, seed=0):
    """A few short strokes for each class, numbered from 1."""
    rng, strokes = np.random.default_rng(seed), np.zeros_like(mask)
    for k in np.unique(mask):
        for y, x in rng.choice(np.argwhere(mask == k), count):
            near = np.s_[y : y + 6, x : x + 6]
            strokes[near][mask[near] == k] = k + 1
    return strokes


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


@pytest.fixture(scope="module")
def fitted():
    return vision.Segmenter(model=PixelCRF(n_steps=30)).fit(
        *zip(*map(walls, range(2)), strict=True)
    )


@pytest.mark.parametrize("shape", [(5, 7), (30, 23), (3, 3)])
def test_a_convolution_is_scipys_away_from_the_edges(shape):
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(n, np.float32) for n in [(*shape, 2), (3, 3, 2, 5), 5])
    _layers.convolve(x, weights.reshape(18, 5), bias, found := np.empty((*shape, 5), np.float32))
    expected = np.dstack([
        sum(ndimage.correlate(x[..., i], weights[:, :, i, k]) for i in range(2)) for k in range(5)
    ])  # fmt: skip
    assert_allclose(found[1:-1, 1:-1], (expected + bias).clip(0)[1:-1, 1:-1], atol=1e-5)


def test_a_unets_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    net, features = UNet.random(3, np.ones(2), rng), rng.standard_normal((32 * 24, 3), np.float32)
    net.biases = [bias + np.float32(0.1) for bias in net.biases]  # off the kink at zero
    shares = np.eye(2, dtype=np.float32)[rng.integers(2, size=len(features))]
    logits, slopes_of = net.forward(features, 24)
    slopes = slopes_of(softmax(logits, axis=1) - shares)
    for values, slope in zip(net.weights + net.biases, slopes.weights + slopes.biases, strict=True):
        step, losses = 1e-3 * slope / np.linalg.norm(slope), []
        for move in 1, -2:
            values += move * step
            found = net.forward(features, 24)[0].astype(float)
            losses.append(-np.vdot(shares, log_softmax(found, axis=1)))
        values += step
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.vdot(slope, step), rel=0.05)


def test_a_unet_with_layers_that_do_not_fit_is_refused():
    net = UNet.random(3, np.ones(2), np.random.default_rng(0))
    with pytest.raises(vision.VisionError, match="layers"):
        UNet([*net.weights[:-1], net.weights[-1][1:]], net.biases)


@pytest.mark.parametrize("step", [(0, 1), (1, 0), (1, 1), (1, -1)])
def test_the_field_closes_a_gap_in_a_line_and_does_not_widen_it(step):
    shares = np.full((41, 41), 0.02, np.float32)
    line = tuple(20 + np.outer(step, np.arange(-15, 16)))
    shares[line] = 0.95
    shares[tuple(20 + np.outer(step, [0, 1]))] = 0.35
    shares[20 + step[1] + 5 * step[0], 20 - step[0] + 5 * step[1]] = 0.35  # beside the line
    found = field.joined(np.dstack([1 - shares, shares]))
    assert (found[line].argmax(axis=1) == 1).all() and found.argmax(axis=2).sum() == 31
    assert_allclose(found.sum(axis=2), 1, atol=1e-6)


def test_the_field_never_hands_a_pixel_to_a_third_class():
    shares = np.tile(np.float32([0.98, 0.01, 0.01]), (21, 21, 1))
    shares[10], shares[10, 10] = (0.01, 0.01, 0.98), (0.4, 0.39, 0.21)
    assert (field.joined(shares)[10].argmax(axis=1) == 2).all()


@pytest.mark.parametrize("angle", [0, 0.4, np.pi / 4, np.pi / 2, 2.5])
def test_traces_tell_a_gap_in_a_line_from_its_side(angle):
    down, across = np.mgrid[-32:33, -32:33]
    places = (across + 1j * down) * np.exp(-1j * angle)
    is_near, is_off = abs(places.real) < 3, abs(places.imag) > 1.5
    logits = np.float32(np.dstack([0 * down, np.where(is_near | is_off, -9, 3)]))
    own, lines = tracing.traces(logits, [1], from_masks=False)
    gap, side = ((is_near & (abs(places.imag - by) < 1)).ravel() for by in (0, 7))
    assert own[0, gap].max() < 0.02 and lines[1, gap].min() > 2 * lines[1, side].max()


def test_calibration_finds_the_bias_and_gives_a_rare_class_its_area():
    rng = np.random.default_rng(0)
    logits = np.float32(np.column_stack([np.zeros(20_000), rng.normal(-4, 3, 20_000)]))
    labels, ones = rng.binomial(1, softmax(logits, axis=1)[:, 1]), np.ones(20_000)
    bias = calibration.best_bias(logits + np.float32([0, 2]), labels, ones)
    assert bias[1] - bias[0] == pytest.approx(-2, abs=0.1)
    found = calibration.leant(logits, calibration.best_leaning(logits, labels, ones, np.ones(2)))
    assert logits.argmax(axis=1).sum() < 0.85 * labels.sum()
    assert found.argmax(axis=1).sum() == pytest.approx(labels.sum(), rel=0.02)


def test_strokes_are_held_out_whole_unless_a_class_has_only_one():
    mask = np.full((20, 30), -1)
    mask[0:12:2], mask[15] = 0, 1
    places = np.flatnonzero(mask >= 0)
    folds = stroke_folds(stroke_numbers([mask], [places]), mask.take(places))
    assert_array_equal(folds, [*np.repeat([0, 1, 2] * 2, 30), *np.repeat([0, 1, 2], 10)])


def test_a_large_stroke_that_is_unlike_its_class_counts_little():
    strokes = np.repeat(np.arange(9), [10] * 8 + [200])
    values = np.random.default_rng(0).normal((strokes // 4 % 2)[:, None], 0.1)
    totals = np.bincount(strokes, typical_weights(values, np.int64(strokes > 3), strokes))
    assert_allclose(totals, [10] * 8 + [1])


def test_one_image_is_held_out_in_blocks():
    mask = np.full((200, 200), -1)
    mask[:40, :80] = 0
    assert_allclose(np.bincount(block_folds([mask])[0][mask >= 0]), 800, rtol=0.1)
    labels, blocks = np.arange(60) % 2, np.arange(60) // 10
    folds = opinions.fold_numbers([labels], [blocks], 3)
    assert np.bincount(folds).tolist() == [20] * 3 and not np.ptp(folds.reshape(6, 10), 1).any()


def test_a_labelled_corner_is_a_mask_and_strokes_are_not():
    mask = walls(0)[1]
    assert are_masks([np.pad(mask, (0, 200), constant_values=-1)])
    assert not are_masks([dabs(mask, 10) - 1])


@end_to_end
def test_thin_walls_get_a_unet_true_areas_and_honest_figures(fitted):
    assert isinstance(fitted.model_.networks_[0].first, UNet)
    assert fitted.model_.partner is None
    image, mask = walls(9, (200, 260))  # in tiles
    (found,) = fitted.predict_proba([image])
    labels, sureness = found.argmax(axis=2), found.max(axis=2)
    assert iou(labels == 1, mask == 1) > 0.75
    assert labels.sum() == pytest.approx(mask.sum(), rel=0.06)
    assert sureness.mean() == pytest.approx((labels == mask).mean(), abs=0.04)
    held_out = fitted.held_out.classes["1"]["iou"]
    assert held_out == pytest.approx(iou(labels == 1, mask == 1), abs=0.06)


@end_to_end
def test_a_pixel_model_survives_its_file_and_shows_patches(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
    model, image = vision.load(tmp_path / "model.npz"), walls(9)[0]
    image[:8] = np.nan
    expected, found = fitted.label(image), model.label(2 * image + 7)
    assert_allclose(found.probabilities(), expected.probabilities(), atol=0.25)
    assert (found.labels()[:8] == -1).all() and (found.labels() == expected.labels()).mean() > 0.999
    assert found.patch_probabilities.shape == (found.patches.count, 2)
    for shape in (1, 1), (1, 30), (30, 2):
        assert model.predict([walls(9)[0][: shape[0], : shape[1]]], scale=1)[0].shape == shape


@end_to_end
def test_a_unet_does_not_depend_on_the_threads():
    image, mask = walls(0, (40, 40))
    models = (vision.Segmenter(model=PixelCRF(None, 3), n_jobs=n) for n in (1, 2))
    assert_array_equal(*(own.fit([image], [mask]).predict_proba([image]) for own in models))


@end_to_end
def test_strokes_on_one_image_find_thin_walls_and_corrections_do_no_harm():
    image, mask = walls(3, (128, 128))
    strokes = dabs(mask, 10)
    first = vision.Segmenter().fit([image], strokes=[strokes]).predict([image])[0]
    assert iou(first == 2, mask == 1) > 0.65
    assert iou(vision.scribble(image, strokes) == 2, mask == 1) > 0.65
    for y, x in np.random.default_rng(0).choice(np.argwhere(first != mask + 1), 20):
        strokes[y : y + 3, x : x + 3] = mask[y : y + 3, x : x + 3] + 1
    second = vision.Segmenter().fit([image], strokes=[strokes]).predict([image])[0]
    assert iou(second == 2, mask == 1) > iou(first == 2, mask == 1) - 0.01


@end_to_end
@pytest.mark.parametrize(("thickness", "contrast"), [(2, 0.6), (1, 1.8)])
def test_strokes_on_a_rare_line_neither_flood_the_image_nor_lose_it(thickness, contrast):
    mask = np.zeros((160, 160), np.uint8)
    cv2.circle(mask, (80, 80), 50, 1, thickness)
    image = np.float32(np.random.default_rng(0).normal(20, 0.6, mask.shape) - contrast * mask)
    strokes = dabs(mask.astype(int), 12)
    model = vision.Segmenter().fit([image], strokes=[strokes])
    for found in model.predict([image])[0], vision.scribble(image, strokes):
        assert iou(found == 2, mask == 1) > 0.56


@end_to_end
@pytest.mark.parametrize("colour", [(1, 1, 1), (0, 1, 0)])
def test_a_model_of_one_colour_ignores_a_faint_tint(colour):
    image, mask = walls(3)
    image = np.uint8(np.multiply.outer((image - 350).clip(0, 250), colour))
    model = vision.Segmenter().fit([image], strokes=[dabs(mask, 10)])
    tinted = image + np.uint8([1, 0, 0]) * np.random.default_rng(0).integers(2, size=(96, 96, 1))
    plain, found = model.predict([image, np.uint8(tinted)])
    assert (found == plain).mean() > 0.98


@end_to_end
def test_a_few_polygons_teach_faint_differences_among_many_like_bands():
    rng = np.random.default_rng(0)
    mask = np.kron(rng.permutation(36).reshape(6, 6) % 4, np.ones((16, 16), int))
    shading = 1000 + 3000 * cv2.GaussianBlur(rng.normal(size=(96, 96)), (0, 0), 3)[..., None]
    image = shading + rng.normal(0, 25, (4, 20))[mask] + rng.normal(0, 20, (96, 96, 20))
    is_inside = np.abs(np.arange(96) % 16 - 8) < 4
    polygons = np.where(np.outer(is_inside, is_inside & (np.arange(96) < 48)), mask, -1)
    assert vision.Segmenter().fit([image], [polygons]).score([image], [mask]) > 0.93


@end_to_end
def test_strokes_in_the_middle_of_wide_objects_give_whole_objects():
    image, strokes = coins(), np.zeros(coins().shape, int)
    strokes[50:53, 35:55] = strokes[195:198, 200:222] = strokes[262:265, 290:310] = 2
    strokes[88:91, 50:300] = strokes[10:13, 100:200] = strokes[228:231, 150:350] = 1
    truth = ndimage.binary_fill_holes(image[90:] > 100)  # below the glare
    found = vision.Segmenter().fit([image], strokes=[strokes]).predict([image])[0]
    assert iou(found[90:] == 2, truth) > 0.7


@end_to_end
def test_a_class_with_one_stroke_gets_no_held_out_score():
    image = np.random.default_rng(0).normal(np.arange(40) // 20 * 9, 1, (40, 40))
    strokes = np.zeros((40, 40), int)
    strokes[5, 3:15], strokes[5, 25:37] = 1, 2
    assert vision.Segmenter().fit([image], strokes=[strokes]).held_out is None
    strokes[30, 3:15] = 1
    scores = vision.Segmenter().fit([image], strokes=[strokes]).held_out
    assert [own["iou"] for own in scores.classes.values()] == [1, None]


@end_to_end
def test_noisy_levels_are_not_trusted_for_being_right_along_strokes():
    mask = np.tile(np.arange(96) % 24 < 3, (96, 1))
    image = np.random.default_rng(0).normal(1.5 * mask, 1)
    strokes = np.zeros((96, 96), int)
    strokes[8:88, 1::24], strokes[8:88, 13::24] = 2, 1
    found = vision.Segmenter().fit([image], strokes=[strokes]).predict([image])[0]
    assert (found == 2)[:, np.abs(np.arange(96) % 24 - 13) < 8].mean() < 0.002


@end_to_end
def test_patches_do_not_score_on_strokes_by_knowing_them(monkeypatch):
    """The strokes' classes are drawn by lot, so no model can tell those that are held out."""
    default = vision._pipeline.presets.preset("default")
    light = default._replace(descriptors=[LocalContrasts()])
    monkeypatch.setattr(vision._pipeline.presets, "preset", lambda _: light)
    rng, strokes = np.random.default_rng(0), np.zeros((96, 96), int)
    image = np.kron(rng.normal(size=(4, 4, 3)), np.ones((24, 24, 1)))
    for k, (y, x) in zip(rng.permutation(16) % 2, 24 * np.argwhere(np.ones((4, 4))), strict=True):
        strokes[y + 6 : y + 18, x + 6 : x + 18] = k + 1
    assert vision.Segmenter().fit([image], strokes=[strokes]).held_out.pixel_accuracy < 0.75


@end_to_end
def test_patches_are_mixed_in_or_take_over_where_they_know_more(tmp_path, monkeypatch):
    """Nothing but the place tells these classes, and the pixel networks do not see it."""
    default = vision._pipeline.presets.preset("default")
    light = default._replace(descriptors=default.descriptors[-1:], model=PixelCRF(n_steps=2))
    monkeypatch.setattr(vision._pipeline.presets, "preset", lambda _: light)
    images = list(np.random.default_rng(0).normal(size=(4, 40, 40)))
    masks = [np.tile(np.arange(40) // 20, (40, 1))] * 4
    vision.Segmenter().fit(images[:3], masks[:3]).save(tmp_path / "model.npz")
    assert vision.load(tmp_path / "model.npz").score(images[3:], masks[3:]) > 0.9


@end_to_end
def test_photographs_and_given_descriptors_get_no_pixel_network(monkeypatch):
    images, masks = scenes(8, classes=(0, 2))
    for image, mask in zip(images, masks, strict=True):
        image[:16], mask[:16] = scene(0, (16, 64), (1,))
    monkeypatch.delattr(PixelCRF, "fit_networks")
    light = {"descriptors": [LocalContrasts()], "model": PixelCRF(NeuralCRF(8, 20, 2, None))}
    assert type(vision.Segmenter(**light).fit(images, masks).model_) is NeuralCRF
    assert type(vision.Segmenter(descriptors=[LocalContrasts()])._parts()[1]) is NeuralCRF
