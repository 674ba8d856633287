"""The slices of a volume are joined in one field, where that helps."""

import itertools

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import vision
from vision._pipeline import volumes
from vision._pipeline.coupling import Coupling, Drift, drift_between
from vision.cli import main
from vision.datasets import Images, as_volume
from vision.descriptors import ColourAndArea
from vision.models import PatchCRF
from vision.patches import Grid

pytestmark = pytest.mark.end_to_end


def tubes(seed, depth=8, side=24):
    """Each slice has noise of its own, which only its neighbours can overrule."""
    rng = np.random.default_rng(seed)
    mask = gaussian_filter(rng.normal(size=(depth, side, side)), (12, 3, 3)) > 0
    mask[:, :6], mask[:, -6:] = True, False
    return np.float32(mask + rng.normal(0, 1.5, mask.shape)), mask.astype(np.uint8)


def light():
    return vision.Segmenter(
        "independent", Grid(3, 3), [ColourAndArea()], model=PatchCRF(1), n_jobs=1
    )


def saved(path, array, axes="ZYX"):
    tifffile.imwrite(path, array, imagej=True, metadata={"axes": axes})
    return path


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    (image, mask), path = tubes(0), tmp_path_factory.mktemp("model") / "model.npz"
    light().fit(as_volume(image), list(mask)).save(path)
    return path


@pytest.fixture
def model(model_file):
    return vision.load(model_file)


def test_the_marginals_are_those_of_enumeration():
    alone = np.random.default_rng(0).dirichlet([1, 1], (3, 1, 2)).astype(np.float32)
    left = Drift(np.int16([[[-1, 0], [-1, 0]]]), 1)  # so the first column has no link
    found = Coupling(0.5, np.array([0.2, 0.8])).joined(alone, [left] * 2, slice(None), 1)
    table, expected = 0.5 + np.diag([2.5, 0.625]), np.zeros((6, 2))
    for x in itertools.product(range(2), repeat=6):
        unaries = alone.reshape(6, 2)[range(6), x].prod()
        expected[range(6), x] += unaries * table[x[1], x[2]] * table[x[3], x[4]]
    assert_allclose(np.reshape(found, (6, 2)), expected / expected[0].sum(), atol=1e-3)


@pytest.mark.parametrize("shape", [(64, 64), (32, 700), (33, 32)])
def test_links_follow_a_drift(shape):
    blobs = gaussian_filter(np.random.default_rng(0).normal(size=shape), 3, mode="wrap")
    first = np.dstack([blobs > 0, blobs <= 0]).astype(np.float32)
    drift = drift_between(first, np.roll(first, (1, 3), (0, 1)), follows=True)
    assert np.median(drift.steps, axis=(0, 1)).tolist() == [3, 1] and drift.likeness > 0.8


def test_joining_beats_labelling_slice_by_slice(model):
    image, mask = tubes(1)
    assert model.score(as_volume(image), list(mask)) > model.score(list(image), list(mask)) + 0.03


def test_slabs_and_blocks_leave_no_seams(model, monkeypatch):
    image = as_volume(tubes(2, depth=11, side=40)[0])
    model.coupling_ = Coupling(0.2, np.full(2, 0.5))
    monkeypatch.setattr(volumes, "REACH", 11)
    whole = model.predict_proba(image)
    monkeypatch.setattr(volumes, "REACH", 2)
    monkeypatch.setattr(volumes, "SLAB_VALUES", 1)
    monkeypatch.setattr("vision._pipeline.coupling.BLOCK_VALUES", 1)
    assert_allclose(model.predict_proba(image), whole, atol=0.02)


def test_a_volume_is_labelled_only_a_slab_ahead(model, monkeypatch):
    monkeypatch.setattr(volumes, "DEEPEST_SLAB", 2)
    seen, alone = [], volumes._alone
    monkeypatch.setattr(volumes, "_alone", lambda found: seen.append(0) or alone(found))
    counts = [len(seen) for _ in model.map(id, as_volume(tubes(3)[0]))]
    assert counts == [4, 4, 6, 6, 8, 8, 8, 8]


def test_pixels_without_data_stay_unlabelled(model):
    image = tubes(4)[0]
    image[3, :5], image[5] = np.nan, np.nan
    assert_array_equal(np.array(model.predict(as_volume(image))) < 0, np.isnan(image))
    assert_allclose(np.sum(model.predict_proba(as_volume(image)), 3), ~np.isnan(image), atol=1e-5)


def test_unrelated_slices_are_not_linked(model):
    image = tubes(5, depth=2)[0]
    image[1] = image[1, ::-1]
    assert_allclose(model.predict_proba(as_volume(image)), model.predict_proba(list(image)))


def test_slices_that_do_not_inform_each_other_get_no_coupling():
    image, mask = tubes(6)
    image[1::2], mask[1::2] = 1 - image[1::2], 1 - mask[1::2]
    assert light().fit(as_volume(image), list(mask)).coupling_ is None


def test_slices_of_different_sizes_are_refused(model):
    with pytest.raises(vision.VisionError, match=r"image 1: .* same size"):
        model.predict(as_volume([tubes(0)[0][0], tubes(0)[0][0, 1:]]))


def test_which_images_are_volumes(tmp_path):
    files = [
        saved(tmp_path / f"{axes}.tif", np.zeros((*sizes, 8, 8), np.uint8), axes + "YX")
        for axes, sizes in [("Z", [5]), ("", []), ("T", [2]), ("TZ", [2, 3])]
    ]
    images = Images.of(files)
    assert volumes.volumes_in(images) == [range(5), range(8, 11), range(11, 14)]
    assert volumes.volumes_in(images[[0, 1, 3, 4]]) == [range(2), range(2, 4)]
    assert range(6, 8) in volumes.volumes_in(as_volume(images))
    assert volumes.volumes_in(as_volume(images, False)) == []
    separate = Images(
        tuple(tmp_path / name for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"))
    )
    assert volumes.volumes_in(as_volume(separate)) == [range(2), range(2, 4)]


def test_one_slice_of_strokes_gives_a_coupling(tmp_path):
    image, mask = tubes(0)
    strokes = np.zeros_like(mask)
    strokes[4] = mask[4] + 1
    files = saved(tmp_path / "a.tif", image), saved(tmp_path / "a_strokes.tif", strokes)
    assert light().fit(*vision.load_dataset([files[0]], strokes=[files[1]])).coupling_.gain > 0.01


def test_segment_joins_a_stack_unless_told_not_to(model, model_file, tmp_path):
    path = saved(tmp_path / "a.tif", image := tubes(1)[0])
    for options, images in ([], as_volume(image)), (["--no-volume"], list(image)):
        assert main(["segment", str(model_file), str(path), "-o", f"{tmp_path}/o", *options]) == 0
        assert_array_equal(tifffile.imread(tmp_path / "o/a.tif"), model.predict(images))
