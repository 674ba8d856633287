"""Pairs in nested folders, and by number."""

import numpy as np
import pytest
from PIL import Image

import vision
from vision.cli import main
from vision.datasets.pairing import images_to_label

pytestmark = pytest.mark.end_to_end


def write(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tri(8, dtype=np.uint8)).save(folder / f"{name}.png")


def pairs(folder, *roots, **options):
    both = vision.load_dataset(*(folder / root for root in roots), **options)
    return [" ".join(str(p.relative_to(folder))[:-4] for p in own.paths) for own in both]


@pytest.mark.parametrize(
    ("images", "masks", "roots"),
    [
        ("i/a/1 i/b/1", "m/a/1 m/b/1", "i m"),
        ("i/a/1 i/b/2", "m/1 m/2", "i m"),
        ("a/image b/image", "a/mask b/mask", "."),
        ("a/images/1 b/images/1", "a/masks/1 b/masks/1", "."),
        ("images/x images/y", "labels/x labels/y", "."),
        ("01/t000 02/t000", "01_GT/SEG/man_seg000 02_GT/SEG/man_seg000", "."),
        ("a/1 b/2", "masks/1 masks/2", ". masks"),
        ("i/1 i/2", "m/1_gt m/2_gt", "i ."),
        ("t002 t010", "man_seg2 man_seg10", "."),
        ("i/t000_ch1 i/t001_ch1", "m/y0 m/y1", "i m"),
    ],
)  # fmt: skip
def test_layouts(tmp_path, images, masks, roots):
    write(tmp_path, f"{images} {masks}")
    assert pairs(tmp_path, *roots.split()) == [images, masks]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("i/t0 i/t1 m/s1 m/s2", "t1"),  # counted from 0 and from 1
        ("i/cat1 i/dog2 m/s1 m/s2", "cat1"),
        ("i/train1 i/train2 m/test1 m/test2", "train1"),
        ("i/a/1 i/b/1 m/b/1", "a/1"),
    ],
)
def test_doubtful_pairs_are_refused(tmp_path, names, chosen):
    write(tmp_path, names)
    with pytest.raises(vision.VisionError, match="has no mask"):
        pairs(tmp_path, "i", "m", subset=chosen)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("a b label", "a_GT a_strokes"),
        ("a/images/1 b/images/1", "a/masks/1 b/masks/1"),
        ("01/t000 01/t001", "01_GT/SEG/man_seg001"),
        ("cell cell_dapi", ""),
        ("face_mask gas_mask", ""),
        ("mask/1 scarf/2", ""),
    ],
)
def test_masks_are_not_labelled_as_images(tmp_path, recwarn, images, masks):
    write(tmp_path, f"{images} {masks}")
    wanted, others = ([tmp_path / f"{n}.png" for n in own.split()] for own in (images, masks))
    assert images_to_label([tmp_path]) == wanted and len(recwarn) == bool(masks)
    assert {*images_to_label([tmp_path, *others])} == {*wanted, *others}


def test_a_missing_mask_has_a_way_out_and_stray_strokes_a_warning(tmp_path):
    write(tmp_path, "i/t0 i/t1 m/s1 s/t0 s/renamed")
    with pytest.raises(vision.VisionError, match=r"t1\.png has s1\.png.*--list"):
        pairs(tmp_path, "i", "m")
    assert pairs(tmp_path, "i", "m", subset="t1") == ["i/t1", "m/s1"]
    Image.fromarray(np.diag(np.uint8([1, 2] * 4))).save(tmp_path / "s/t0.png")
    with pytest.warns(UserWarning, match=r"renamed\.png match no image"):
        pairs(tmp_path, "i", strokes=tmp_path / "s")


def test_subfolders_count_only_in_a_folder_without_images(tmp_path):
    write(tmp_path, "i/1 i/old/2 n/a/1 n/.hidden/1")
    (tmp_path / "n/a/loop").symlink_to(tmp_path / "n")
    assert [len(vision.datasets.find_images(tmp_path / own)) for own in "in"] == [1, 1]


def test_segment_mirrors_subfolders_and_skips_its_own_results(tmp_path):
    write(tmp_path, "i/a/1 i/b/1 m/a/1 m/b/1")
    data, out = vision.load_dataset(tmp_path / "i", tmp_path / "m"), tmp_path / "i/out"
    vision.Segmenter("independent").fit(*data).save(model := tmp_path / "model.npz")
    for _ in range(2):
        assert main(["segment", str(model), str(tmp_path / "i"), "-o", str(out)]) == 0
    assert sorted(out.rglob("*.png")) == [out / "a/1.png", out / "b/1.png"]
    assert (
        main(["segment", str(model), str(tmp_path / "i"), "-o", str(out := tmp_path / "i/b")]) == 0
    )
    assert sorted(out.glob("*/**/*.png")) == [out / "a/1.png", out / "b/1.png"]


def test_strokes_within_the_folder_of_images_are_no_images(tmp_path):
    write(tmp_path, "a/1 a/2 strokes/1")
    found = pairs(tmp_path, ".", strokes=tmp_path / "strokes", legend=["x", "y"])
    assert found == ["a/1", "strokes/1"]


def test_strokes_stay_with_the_image_of_their_own_subfolder(tmp_path):
    write(tmp_path, "i/a/1 i/b/1 i/b/2 s/a/1 s/b/2")
    with pytest.warns(UserWarning, match="match no image"):
        found = pairs(tmp_path, "i/b", strokes=tmp_path / "s", legend=["x", "y"])
    assert found == ["i/b/2", "s/b/2"]
    write(tmp_path, "s/1")
    with pytest.raises(vision.VisionError, match="put it in a subfolder"):
        pairs(tmp_path, "i", strokes=tmp_path / "s")
