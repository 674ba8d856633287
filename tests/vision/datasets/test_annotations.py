"""COCO and labelme files."""

import base64
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools import mask as codec

import fgraph as fg
import vision
from vision import load_dataset
from vision.cli import main
from vision.datasets.shapes import coco_objects

pytestmark = pytest.mark.end_to_end
SHAPE = 20, 30
SQUARE = [[2, 3, 12, 3, 12, 9, 2, 9]]


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full(SHAPE, 50, np.uint8)
    pixels[3:9, 2:12] = 200
    Image.fromarray(pixels).save(path)


def coco(folder, *objects, names=None, files=("a.jpg",), name="coco.json"):
    """Each object is a category's id and a segmentation, on the first image."""
    for file in files:
        picture(folder / "images" / file)
    data = {
        "images": [
            {"id": k, "file_name": f, "height": 20, "width": 30} for k, f in enumerate(files)
        ],
        "categories": [{"id": k, "name": n} for k, n in (names or {1: "cat", 5: "dog"}).items()],
        "annotations": [{"image_id": 0, "category_id": k, "segmentation": s} for k, s in objects],
    }
    (folder / name).write_text(json.dumps(data))
    return folder / "images", folder / name


def labelme(path, *shapes, **fields):
    picture(path.with_suffix(".jpg"))
    keys = "label", "shape_type", "points", "mask"
    data = {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]}
    path.write_text(json.dumps(data | fields))


def box(rows, columns, value=1):
    mask = np.zeros(SHAPE, int)
    mask[slice(*rows), slice(*columns)] = value
    return mask


@pytest.mark.filterwarnings("ignore:__array__")
def test_polygons_are_drawn_as_pycocotools_draws_them_whole(tmp_path):
    for ring in np.random.default_rng(0).uniform(-8, 36, (12, 10)).round(2).tolist():
        expected = codec.decode(codec.frPyObjects([ring], *SHAPE))[..., 0]
        assert_array_equal(load_dataset(*coco(tmp_path, (1, [ring])))[1][0], expected)


@pytest.mark.parametrize("is_packed", [False, True])
def test_run_lengths_go_down_the_columns(tmp_path, is_packed):
    expected = box((1, 3), (1, 3))
    packed = codec.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    runs = {"size": list(SHAPE), "counts": packed if is_packed else [21, 2, 18, 2, 557]}
    assert_array_equal(load_dataset(*coco(tmp_path, (1, runs)))[1][0], expected)


def test_run_lengths_are_drawn_without_the_empty_columns():
    masks = (
        np.random.default_rng(0).random((200, 3, 5)) < np.linspace(0, 1, 200)[:, None, None] ** 3
    )
    for mask in masks:
        runs = codec.encode(np.asfortranarray(mask, np.uint8))
        ((_, _, left, found),) = coco_objects([{"name": "", "segmentation": runs}], 3, 5)
        used = np.flatnonzero(mask.any(axis=0))
        assert_array_equal(found, mask[:, used[0] : used[-1] + 1] if len(used) else mask[:, :0])
        assert not len(used) or left == used[0]


def test_a_category_id_has_one_name(tmp_path):
    images, path = coco(tmp_path, (1, SQUARE))
    path.write_text(path.read_text().replace('"id": 5', '"id": 1'))
    with pytest.raises(fg.FormatError, match="two categories"):
        load_dataset(images, path)


def test_a_small_object_lies_on_a_large_one_and_ids_are_kept(tmp_path):
    files = coco(
        tmp_path, (5, SQUARE), (1, [[0, 0, 20, 0, 20, 20, 0, 20]]), files=["a.jpg", "b.jpg"]
    )
    picture(tmp_path / "images/unlisted.jpg")
    images, masks = load_dataset(*files)
    assert (masks.legend.names, masks.legend.values[2]) == (("background", "cat", "dog"), (5,))
    assert_array_equal(masks[0], box((0, 20), (0, 20)) + box((3, 9), (2, 12)))
    assert len(images) == 2 and not masks[1].any()
    assert len(load_dataset(tmp_path)[0]) == 2
    assert len(load_dataset(*files, subset="b")[0]) == 1


def test_classes_go_by_name_when_exports_number_them_differently(tmp_path):
    model = vision.Segmenter("independent").fit(*load_dataset(*coco(tmp_path, (5, SQUARE))))
    other = load_dataset(*coco(tmp_path, (0, SQUARE), names={0: "dog", 1: "cat"}))
    assert model.evaluate(*other).classes["dog"]["iou"] > 0.8
    bird = coco(tmp_path, (1, SQUARE), (2, [[0, 0, 3, 0, 3, 2]]), names={1: "dog", 2: "bird"})
    with pytest.raises(vision.VisionError, match="'bird' is not in the legend"):
        model.evaluate(*load_dataset(*bird))
    assert model.score(*load_dataset(*bird, ignore="bird")) > 0.9
    model.save(path := tmp_path / "model.npz")
    options = "--images", bird[0], "--masks", bird[1], "--ignore", "bird"
    assert main(["evaluate", *map(str, (path, *options))]) == 0


def test_legends_and_ignore(tmp_path):
    files = coco(tmp_path, (5, SQUARE))
    square = box((3, 9), (2, 12))
    assert_array_equal(load_dataset(*files, legend="voc")[1][0], 12 * square)
    assert_array_equal(load_dataset(*files, legend="objects")[1][0], square)
    assert_array_equal(load_dataset(*files, legend=["dog", "_background_"])[1][0], 1 - square)
    for ignore in "background", 0:
        assert_array_equal(load_dataset(*files, ignore=ignore)[1][0], 2 * square - 1)
    with pytest.raises(vision.VisionError, match="'background' is not in the legend"):
        load_dataset(*files, legend=["cat", "dog"])


def test_folders_in_a_name_tell_images_apart(tmp_path):
    images, masks = load_dataset(*coco(tmp_path, (1, SQUARE), files=["b/1.jpg", "a/1.jpg"]))
    assert [path.parent.name for path in images.paths] == ["a", "b"]
    assert masks.counts[:, 1].tolist() == [0, 60]


@pytest.mark.parametrize(
    ("category", "segmentation", "cause"),
    [
        (1, [], "a box is no outline"),
        (1, [[]], "a box is no outline"),
        (1, SQUARE[0], "list of polygons"),
        (1, [[2, 3], [12, 3], [12, 9]], "list of polygons"),
        (1, [[0, 0, 100, 5] * 600], "over 100,000 pixels long"),
        (1, {"size": [20, 30], "counts": "o" * 30_000}, "add up"),
        (9, SQUARE, "id 9"),
        (1, [[0.1, 0.1, 0.5, 0.1, 0.5, 0.9]], "fractions"),
        (1, [[0, 0, 1e12, 0, 5, 5]], "far outside"),
        (1, {"size": [30, 20], "counts": [600]}, "size"),
        (1, {"size": [20, 30], "counts": [5, 5]}, "add up"),
        (1, {"size": [20, 30], "counts": "55"}, "add up"),
        (1, {"size": [20, 30], "counts": "5oooo0"}, "add up"),
    ],
)
def test_a_faulty_annotation_is_refused(tmp_path, category, segmentation, cause):
    with pytest.raises(fg.FormatError, match=rf"coco\.json: .*{cause}"):
        load_dataset(*coco(tmp_path, (category, segmentation)))


def test_labelme_draws_in_order_and_leaves_out_images_without_a_file(tmp_path):
    Image.fromarray(np.eye(2, dtype=np.uint8)).save(png := io.BytesIO(), "PNG")
    labelme(
        tmp_path / "a.json",
        ("dog", "rectangle", [[11, 8], [2, 3]]),
        ("cat", None, [[0, 0], [4, 0], [4, 4], [0, 4]]),
        ("__ignore__", "rectangle", [[25, 15], [40, 40]]),
        ("dog", "mask", [[20, 1], [21, 2]], base64.b64encode(png.getvalue()).decode()),
    )
    labelme(tmp_path / "b.json", ("dog", "circle", [[15, 10], [15, 16]]))
    picture(tmp_path / "c.jpg")
    images, masks = load_dataset(tmp_path)
    expected = box((3, 9), (2, 12), 2)
    expected[:5, :5], expected[15:, 25:], expected[[1, 2], [20, 21]] = 1, -1, 2
    assert len(images) == 2 and masks.legend.names == ("background", "cat", "dog")
    assert_array_equal(masks[0], expected)
    radii = np.hypot(*np.mgrid[-10:10, -15:15])
    assert radii[masks[1] == 2].max() < 6.5 and radii[masks[1] == 0].min() > 6


def test_annotations_of_another_size_are_refused(tmp_path):
    labelme(tmp_path / "a.json", imageHeight=10**6, imageWidth=10**6)
    with pytest.raises(vision.VisionError, match=r"drawn on 1000000x1000000 .* is 30x20"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("a.xml", "<annotations/>", "XML"),
        ("a.txt", "0 0.1 0.1 0.2 0.2", "YOLO"),
        ("a.json", '{"a.jpg1": {"regions": []}}', "VGG"),
        ("a.json", '[{"annotations": [{"result": []}]}]', "Label Studio"),
        ("a.json", '{"images": [], "annotations": [{"segments_info": []}]}', "panoptic"),
        ("a.json", "[]", "neither COCO nor labelme"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, text, format):
    picture(tmp_path / "images/a.jpg")
    (tmp_path / name).write_text(text)
    with pytest.raises(fg.FormatError, match=format):
        load_dataset(tmp_path / "images", tmp_path / name)
