"""Measurements agree with scikit-image's on the whole array, wherever the blocks cut it."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops

import vision
from vision.output import measure
from vision.output.measurements import write_tables

pytestmark = pytest.mark.end_to_end
LEGEND = vision.Legend.of(["ground", "cell", "rim", "absent"])


def objects(*arguments):
    return pd.DataFrame([row for row in measure(*arguments) if row["kind"] == "object"])


@pytest.mark.parametrize("block", [1, 500, 10**6])
@pytest.mark.parametrize("steps", [(0.5, 0.25), (2, 0.5, 0.25)])
def test_objects_are_those_of_regionprops(monkeypatch, block, steps):
    monkeypatch.setattr("vision.output.measurements.BLOCK_PIXELS", block)
    image = gaussian_filter(np.random.default_rng(0).normal(size=(7, 15, 16)[-len(steps) :]), 0.7)
    labels = np.digitize(image, np.quantile(image, [0.2, 0.8, 0.9])) - 1
    found = objects(labels, LEGEND, image, np.multiply(steps, 1e-6))
    regions = regionprops(label(labels + 1), image, spacing=steps)
    assert len(found) == len(regions) > 5 and {*found.unit} == {"um"}
    assert_allclose(found["area" if len(steps) == 2 else "volume"], [r.area for r in regions])
    assert_allclose(found[list("zyx"[-len(steps) :])].values * steps, [r.centroid for r in regions])
    assert_allclose(found.major_axis, [r.axis_major_length for r in regions], atol=1e-6)
    assert_allclose(found.diameter, [r.equivalent_diameter_area for r in regions])
    assert_allclose(found["mean"], [r.intensity_mean for r in regions])
    assert list(found["class"]) == [LEGEND.names[labels[*r.coords[0]]] for r in regions]


@pytest.mark.parametrize("block", [100, 10**6])
def test_a_rectangle_and_the_classes(monkeypatch, block):
    monkeypatch.setattr("vision.output.measurements.BLOCK_PIXELS", block)
    labels = np.zeros((20, 20), np.uint8)
    labels[3:13, 4:10] = 1
    _, cell, _, absent, ground, box = measure(labels, LEGEND, spacing=(2, 2))
    assert (cell["area"], cell["share"], cell["objects"], cell["unit"]) == (240, 0.15, 1, "m")
    assert (absent["area"], absent["objects"], ground["at_edge"], box["at_edge"]) == (0, 0, 1, 0)
    assert_allclose([box["x"], box["y"], box["perimeter"]], [6.5, 7.5, 2 * 2 * (9 + 5)])


def test_labels_without_data_have_no_objects():
    assert [row["pixels"] for row in measure(np.full((3, 3), -1), LEGEND, np.eye(3))] == [0] * 4


@pytest.mark.parametrize("more", [{"image": np.eye(2)}, {"spacing": (1,)}, {"spacing": (0, 1)}])
def test_what_does_not_fit_the_labels_is_refused(more):
    with pytest.raises(vision.VisionError, match=r"image|spacing"):
        measure(np.eye(3, dtype=int), LEGEND, **more)


def test_a_fill_value_does_not_enter_a_mean():
    image = np.ma.masked_equal([[1, 3], [5, -9999]], -9999)
    first, second, *_ = measure(np.array([[0, 0], [1, 1]]), LEGEND, image)
    assert first["mean"] == 2 and np.isnan(second["mean"])


def test_a_name_cannot_start_a_row_of_its_own(tmp_path):
    write_tables(path := tmp_path / "a.csv", [{"class": ["a\r=1", " =2"]}])
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [["class"], ["a\r=1"], ["' =2"]]
