"""The tables that `segment` writes, and the spacing of its stacks."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import vision
from tests.support.scenes import scene, scenes
from tests.vision.cli.test_large_files import GEOTIFF, segment
from vision.descriptors import ColourAndArea
from vision.models import PatchCRF
from vision.patches import SLIC

pytestmark = pytest.mark.end_to_end
IMAGE = scene(8, classes=(0, 2))[0].clip(1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    images, masks = scenes(4, classes=(0, 2))
    parts = "acmst", SLIC(60), [ColourAndArea()]
    model = vision.Segmenter(*parts, model=PatchCRF(1), legend=["=forêt()", "cell"])
    path = tmp_path_factory.mktemp("model") / "model.npz"
    model.fit(images, [np.uint8(mask > 0) for mask in masks]).save(path)
    return path


def measured(model, image, *options):
    assert segment(model, image, "--measure", str(image.parent / "out/a.csv"), *options) == 0
    return pd.read_csv(image.parent / "out/a.csv")


def test_a_picture_is_measured_in_pixels_and_names_stay_text(model, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    table, labels = (
        measured(model, tmp_path / "a.png"),
        np.array(Image.open(tmp_path / "out/a.png")),
    )
    classes = table[table.kind == "class"].set_index("class")
    assert classes.area.to_dict() == {"'=forêt()": (labels == 0).sum(), "cell": labels.sum()}
    assert table[table.kind == "object"].area.sum() == labels.size and {*table.unit} == {"pixel"}
    assert_allclose(classes.mean_2["cell"], IMAGE[labels == 1, 1].mean())


@pytest.mark.parametrize("is_large", [False, True])
def test_a_map_is_measured_in_metres_without_its_gaps(model, tmp_path, monkeypatch, is_large):
    monkeypatch.setattr("vision._image_files.windows.LARGE", 4000 if is_large else 10**6)
    image = IMAGE.copy()
    image[:9] = 0
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(32, 32), extratags=GEOTIFF)
    table = measured(model, tmp_path / "a.tif", "--scale", "1")
    assert {*table.unit} == {"m"} and table.filter(like="mean").notna().all(axis=None)
    assert_allclose(table.groupby("kind").area.sum(), image[9:, :, 0].size / 4)


NORTH = 8_399_737.89  # 60° on a web map
TIED = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (10, 20, 0, -1e6, NORTH, 0))]
TURNED = [(34264, "d", 16, (0, 2, 0, -1e6, 2, 0, 0, NORTH, *[0] * 7, 1))]


@pytest.mark.parametrize(
    ("tags", "system", "raster_type", "pixel_area", "place"),
    [
        (TIED, 3857, 1, 1, lambda x, y: (2 * (x - 9.5), -2 * (y - 19.5))),
        (TURNED, 32633, 2, 4, lambda x, y: (2 * y, 2 * x)),
    ],
)
def test_objects_have_their_place_and_size_on_the_ground(
    model, tmp_path, tags, system, raster_type, pixel_area, place
):
    keys = 1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_type, 3072, 0, 1, system
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, extratags=[*tags, (34735, "H", 16, keys)])
    own = measured(model, tmp_path / "a.tif").query("kind == 'object'")
    assert_allclose(own.area, own.pixels * pixel_area, rtol=1e-4)
    assert_allclose([own.map_x + 1e6, own.map_y - NORTH], place(own.x, own.y), atol=1e-4)


IMAGEJ = {"imagej": True, "resolution": (0.004, 0.002)}, {"unit": "nm", "spacing": 3000}
OME = {"ome": True}, {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}


@pytest.mark.parametrize(
    ("form", "axes", "sizes"),
    [(IMAGEJ, "Z", [3]), (OME, "Z", [3]), (IMAGEJ, "T", [2]), (OME, "TZ", [2, 2])],
)
def test_a_stack_keeps_its_spacing_and_frames(model, tmp_path, form, axes, sizes):
    said = form[1] | {"axes": axes + "YXS", "TimeIncrement" if form is OME else "finterval": 7}
    stack = np.broadcast_to(IMAGE, (*sizes, *IMAGE.shape))
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", metadata=said, **form[0])
    table = measured(model, tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "out/a.tif") as tiff:
        said = tiff.imagej_metadata
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == (axes + "YX", (4, 2))
        assert (said["unit"], said["spacing"], said["finterval"]) == ("um", 3, 7)
    sizes = table[table.kind == "object"]["volume" if "Z" in axes else "area"]
    assert_allclose(sizes.sum(), stack[..., 0].size * 0.125 * (3 if "Z" in axes else 1))
    assert {*table.get("frame", [])} == ({0, 1} if "T" in axes else set())


def test_a_table_replaces_no_other_kind_of_file(model, tmp_path, capsys):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    with pytest.raises(SystemExit):
        segment(model, tmp_path / "a.png", "--measure", str(model))
    assert "written as .csv" in capsys.readouterr().err


def test_pictures_and_slices_are_ranked_together(model, tmp_path):
    images = [IMAGE, *next(scenes(2, first=20, classes=(0, 2)))]
    (folder := tmp_path / "new").mkdir()
    Image.fromarray(IMAGE).save(folder / "a.png")
    tifffile.imwrite(folder / "b.tif", np.array(images[1:]), photometric="rgb")
    assert segment(model, folder, "--rank", str(tmp_path / "rank.csv")) == 0
    table = pd.read_csv(tmp_path / "rank.csv")
    assert table["rank"].tolist() == [1, 2, 3] and table.expected_error.is_monotonic_decreasing
    expected = map(vision.output.expected_error, vision.load(model).predict_proba(images))
    assert_allclose(table.sort_values(["image", "slice"]).expected_error, [*expected], rtol=1e-5)
    assert not list((tmp_path / "out").glob("*.npy"))
