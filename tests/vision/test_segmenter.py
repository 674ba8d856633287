from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
import vision
from tests.support.scenes import scene, scenes
from vision.descriptors import ColourAndArea, FeatureMap, Hue, PooledMap, Textons
from vision.models import PatchCRF
from vision.models.patch_crf import sum_over_weak_neighbours
from vision.models.training import category_weights, folds
from vision.patches import SLIC, Cartoon, Grid, NormalisedCuts
from vision.structure import AppearanceTree, DistanceTree, FullGraph

IMAGES, MASKS = scenes(6)
NEW, TRUTH = scenes(2, first=10)

pytestmark = pytest.mark.end_to_end


def quick(**parts):
    defaults = {"patches": SLIC(80), "descriptors": [ColourAndArea()], "model": PatchCRF(1)}
    return vision.Segmenter("acmst", **defaults | parts)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(IMAGES, MASKS)


@pytest.mark.parametrize("preset", ["independent", "acmst", "weak", "wwh", "ltd"])
def test_each_preset_learns_and_survives_its_file(preset, tmp_path):
    fixed = None if preset == "weak" else PatchCRF(10)  # one search for the priors is enough
    model = vision.Segmenter(preset, SLIC(80), model=fixed).fit(IMAGES[:3], MASKS[:3])
    assert model.score(NEW, TRUTH) > 0.9
    model.save(tmp_path / "model.npz")
    assert_array_equal(
        vision.load(tmp_path / "model.npz").predict_proba(NEW), model.predict_proba(NEW)
    )


@pytest.mark.parametrize(
    "parts",
    [
        {"patches": NormalisedCuts(60), "structure": DistanceTree()},
        {"patches": Grid(8, 4), "structure": FullGraph(contrast=True)},
        {"patches": Cartoon(), "model": PatchCRF(0.1, weighted=False, void_label=True)},
        {
            "structure": AppearanceTree(True),
            "model": PatchCRF(1, symmetric=False, decoding="assignment"),
        },
    ],
)
def test_parts_can_be_swapped(parts):
    assert quick(**parts).fit(IMAGES, MASKS).score(NEW, TRUTH) > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (70, 33), (500, 300)])
def test_answers_are_shaped_like_the_image(fitted, shape):
    image = scene(0, shape)[0]
    labels, probabilities = fitted.predict([image])[0], fitted.predict_proba([image])[0]
    assert labels.shape == shape and probabilities.shape == (*shape, 3)
    assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    assert (labels == probabilities.argmax(axis=2)).mean() > 0.93


def test_a_large_image_is_labelled_like_its_small_copy(fitted):
    large = NEW[0].repeat(9, axis=0).repeat(9, axis=1)
    assert (fitted.predict([large])[0][4::9, 4::9] == fitted.predict(NEW[:1])[0]).mean() > 0.98


def test_other_types_of_the_same_image_get_the_same_labels(fitted):
    image = NEW[0]
    opaque = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    for same in (
        image / 255,
        image.astype(float),
        image.astype(int),
        image * np.uint16(257),
        image.astype(np.uint16),
        opaque,
    ):
        assert (fitted.predict([same])[0] == fitted.predict([image])[0]).mean() > 0.99
    with pytest.raises(vision.VisionError, match="7 channels"):
        fitted.predict([np.zeros((9, 9, 7))])


def test_twelve_bits_in_sixteen_are_learnt_as_such():
    def grey(images):
        return [image[..., 2].astype(np.uint16) * 16 for image in images]

    model = quick(descriptors=[ColourAndArea(), Textons(20, 5)]).fit(grey(IMAGES), MASKS)
    assert model.label(grey(NEW)[0]).picture.pixels.max() > 0.9
    assert model.score(grey(NEW), TRUTH) > 0.85


def test_the_masks_own_numbers_come_back_and_void_is_left_out():
    values = np.array([7, 200, 31])
    masks = [np.where(np.arange(64) < 20, -1, values[mask]) for mask in MASKS]
    model = quick().fit(IMAGES, masks)
    assert model.classes_.tolist() == [7, 31, 200]
    assert (model.predict(NEW)[0] == values[TRUTH[0]]).mean() > 0.9
    assert model.score(NEW, [values[mask] for mask in TRUTH]) > 0.9
    assert quick(ignore=200).fit(IMAGES, masks).classes_.tolist() == [7, 31]


def test_a_class_that_no_mask_has_keeps_its_column():
    model = quick(legend=["a", "b", "c"]).fit(*scenes(4, classes=(0, 2)))
    probabilities = model.predict_proba(NEW)[0]
    assert probabilities.shape[2] == 3 and not probabilities[..., 1].any()


def test_files_are_read_once_if_small_copies_fit_and_the_model_is_the_same(monkeypatch):
    reads = []

    class Files(list):
        paths = "a", "b", "c"

        def __getitem__(self, index):
            if isinstance(index, slice):
                return Files(super().__getitem__(index))
            reads.append(index)
            return super().__getitem__(index)

    def probabilities():
        model = quick(descriptors=[Textons(20, 5)], most_pixels=1500)
        return model.fit(Files(IMAGES[:3]), MASKS[:3]).predict_proba(NEW)

    expected = probabilities()
    assert len(reads) == 3
    monkeypatch.setattr("vision._pipeline.frontend._MOST_KEPT_BYTES", 0)
    assert_array_equal(probabilities(), expected)
    assert len(reads) > 6


def test_one_image_is_enough():
    assert (
        vision.Segmenter("weak", SLIC(80)).fit(IMAGES[:1], MASKS[:1]).score(IMAGES[:1], MASKS[:1])
        > 0.9
    )


def test_the_result_does_not_depend_on_where_the_jobs_run():
    distributed = pytest.importorskip("distributed")

    def probabilities(**options):
        model = quick(descriptors=[Textons(20, 5), Hue()], **options)
        return model.fit(IMAGES, MASKS).predict_proba(NEW)

    expected = probabilities(n_jobs=1)
    assert_array_equal(probabilities(n_jobs=3), expected)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_allclose(probabilities(), expected, atol=1e-6)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 2


@dataclass(eq=False)
class Channel(PooledMap):
    index: int = 0

    def feature_map(self, rgb):
        return rgb[..., self.index, None]


def test_a_users_class_is_saved_and_a_function_is_refused(tmp_path):
    model, path = quick(descriptors=[Channel(2), Channel(0)]).fit(IMAGES, MASKS), tmp_path / "m.npz"
    model.save(path)
    with pytest.raises(vision.VisionError, match="PooledMap"):
        quick(descriptors=[FeatureMap(np.sqrt)]).fit(IMAGES, MASKS).save(path)
    assert_array_equal(vision.load(path).predict(NEW), model.predict(NEW))
    fg.write(fg.FactorGraph(), path)
    with pytest.raises(fg.FormatError, match=r"m\.npz: not an fgraph\.vision file"):
        vision.load(path)


@pytest.mark.parametrize("name", ["weak", "pyramid", "default"])
def test_files_of_format_version_1_open(name):
    model = vision.load(Path(__file__).parents[1] / "stored" / f"segmenter-{name}-version-1.npz")
    assert model.score(NEW, TRUTH) > 0.9


def test_a_file_of_format_version_2_labels_as_it_did():
    stored = Path(__file__).parents[1] / "stored"
    model = vision.load(stored / "segmenter-default-version-2.npz")
    expected = np.load(stored / "segmenter-default-version-2-probabilities.npy")
    assert_allclose(model.predict_proba([scene(10)[0]])[0][::4, ::4], expected, atol=1e-3)
    assert model.held_out is None


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (IMAGES, MASKS[:2], "6 images and 2 masks"),
        (IMAGES[:2], [MASKS[0], MASKS[1].T], "mask 1 has shape"),
        ([IMAGES[0] * np.nan], MASKS[:1], "labelled pixels"),
        ([IMAGES[0], np.zeros((48, 64, 5))], MASKS[:2], "channels"),
        (IMAGES[:1], [MASKS[0] * 0 - 1], "labelled pixels"),
        (IMAGES[0], MASKS[0], "put a single mask in a list"),
    ],
)
def test_bad_training_data_is_named(images, masks, message):
    with pytest.raises(vision.VisionError, match=message):
        quick().fit(images, masks)


def test_bad_options_and_early_use_are_refused():
    for make in (
        lambda: vision.Segmenter("best"),
        lambda: vision.Segmenter(patches=Hue()),
        lambda: quick(model=PatchCRF([1, 2])).fit(IMAGES, MASKS),
        lambda: quick().predict(NEW),
    ):
        with pytest.raises(vision.VisionError):
            make()


def test_an_images_weight_is_its_mean_inverse_class_frequency():
    weights = category_weights([np.array([0, 0, -1]), np.array([0, 1])], 2)
    assert weights[1] / weights[0] == pytest.approx((4 / 3 + 4) / 2 / (4 / 3))


def test_folds_hold_each_image_out_once_and_share_a_rare_class():
    labels = [np.array([0, 1 if i % 3 == 0 else 0]) for i in range(9)]
    held_out = [test for _, test in folds(labels)]
    assert sorted(np.concatenate(held_out)) == list(range(9))
    assert [np.count_nonzero(test % 3 == 0) for test in held_out] == [1, 1, 1]


def test_weak_neighbours_are_those_that_touch_but_are_not_joined(fitted):
    found = fitted.label(NEW[0])
    graph, own = found.patches.adjacency.to_networkx(), found.patch_probabilities
    graph.remove_edges_from(found.scene.links.edges.tolist())
    expected = [own[list(graph[patch])].sum(axis=0) for patch in range(len(own))]
    assert_allclose(sum_over_weak_neighbours(found.scene, own), expected, atol=1e-5)
