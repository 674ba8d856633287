"""Image files give the pixels that they hold: every channel, bit and page."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from vision.datasets import Images, pixel_size, read_image
from vision.errors import VisionError

DEEP = np.random.default_rng(0).integers(1, 4000, (2, 3, 10, 12, 4)).astype(np.uint16)
GREYS = DEEP[..., 0].reshape(6, 10, 12)

pytestmark = pytest.mark.end_to_end


def geo_tags(scale=0.5, model=1, more=(), no_data=None):
    keys = [1024, 0, 1, model, *more]
    return [
        (33550, "d", 3, (scale, scale, 0)),
        (33922, "d", 6, (0, 0, 0, 10, 60, 0)),
        (34735, "H", 4 + len(keys), (1, 1, 0, len(keys) // 4, *keys)),
        *([(42113, "s", 0, no_data)] if no_data else []),
    ]


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("fourth", ["infrared", "sparse", "saturated spots", "dark"])
def test_a_fourth_band_is_kept_though_its_writer_calls_it_alpha(fourth, compression, tmp_path):
    bands = DEEP[0, 0].copy()
    if fourth != "infrared":
        bands[..., 3] = 0
        bands[4, 4:6, 3] = {"sparse": 900, "saturated spots": 65535, "dark": 0}[fourth]
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", compression=compression)
    assert_array_equal(read_image(tmp_path / "a.tif"), bands)


@pytest.mark.parametrize("name", ["a.ppm", "a.pgm", "a.jp2", "a.avif"])
def test_more_than_eight_bits_are_kept(name, tmp_path):
    path, pixels = tmp_path / name, np.ascontiguousarray(DEEP[0, 0, ..., :3])
    if name == "a.pgm":
        pixels = GREYS[0]
        path.write_bytes(b"P5 12 10 4095\n" + pixels.astype(">u2").tobytes())
    elif name == "a.ppm":
        cv2.imwrite(path, pixels[..., ::-1])
    elif name == "a.jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True))
    else:
        path.write_bytes(imagecodecs.avif_encode(pixels, level=100, bitspersample=12))
    assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_picture_whose_zero_is_white_is_shown_so(dtype, tmp_path):
    pixels = GREYS[0].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", ~pixels, photometric="miniswhite")
    assert_array_equal(read_image(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_a_hyperstack_is_its_slices_with_their_channels(flavour, compression, tmp_path):
    options = {flavour: True, "compression": compression, "photometric": "minisblack"}
    planes = DEEP.transpose(0, 1, 4, 2, 3)
    tifffile.imwrite(tmp_path / "a.tif", planes, metadata={"axes": "TZCYX"}, **options)
    images = Images.of(tmp_path)
    assert_array_equal(list(images), DEEP.reshape(6, 10, 12, 4))
    assert images[4:].names[0].endswith("a.tif[4]")


@pytest.mark.parametrize("form", ["appended", "pages", "truncated", "a.png", "a.gif", "a.webp"])
def test_no_page_or_frame_is_ignored(form, tmp_path):
    path, greys = tmp_path / (form if "." in form else "a.tif"), GREYS.astype(np.uint8)
    if form == "appended":
        for grey in greys:
            tifffile.imwrite(path, grey, append=True)
    elif form == "truncated":
        tifffile.imwrite(path, greys, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    else:
        first, *others = map(Image.fromarray, greys)
        first.save(path, save_all=True, append_images=others, lossless=True)
    assert_array_equal([np.atleast_3d(image)[..., 0] for image in Images.of(path)], greys)
    with pytest.raises(VisionError, match="stack of 6 slices"):
        read_image(path)


def test_previews_are_no_slices_and_unlike_pages_are_refused(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(GREYS[0], metadata=None)
        tiff.write(GREYS[0, :3, :7], subfiletype=1, metadata=None)
    assert_array_equal(read_image(path), GREYS[0])
    tifffile.imwrite(path, GREYS[1, :9], append=True, metadata=None)
    with pytest.raises(VisionError, match="pages differ"):
        read_image(path)


@pytest.mark.parametrize(("name", "write"), [("a.tif", tifffile.imwrite), ("a.npy", np.save)])
def test_the_expected_channels_settle_unnamed_axes(name, write, tmp_path):
    write(tmp_path / name, GREYS)
    assert_array_equal(list(Images.of(tmp_path, channels=1)), GREYS)
    assert_array_equal(list(Images.of(tmp_path, channels=6)), [GREYS.transpose(1, 2, 0)])
    write(tmp_path / name, movie := GREYS.transpose(2, 1, 0))  # more frames than columns
    assert_array_equal(list(Images.of(tmp_path, channels=1)), movie)
    assert_array_equal(list(Images.of(tmp_path, channels=6)), [movie])


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("u1", "0"), ("i2", "-9999"), ("f4", "-3.4028234663852886e+38")]
)
def test_a_maps_pixels_without_data_are_masked(dtype, no_data, tmp_path):
    bands = (DEEP[0, 0, ..., :3] % 200 + 1).astype(dtype)
    bands[:2], bands[5, 5, 1] = float(no_data), 0
    tags = geo_tags(no_data=no_data)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extratags=tags)
    image = read_image(tmp_path / "a.tif")
    assert image.mask[:2].all() and not image.mask[2:].any()
    assert_array_equal(image.data, bands)


def test_a_maps_transparent_border_has_no_data(tmp_path):
    pixels = DEEP[0, 0].astype(np.uint8)
    pixels[..., 3], pixels[:7] = 255, 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extratags=geo_tags())
    image = read_image(tmp_path / "a.tif")
    assert image.shape == (10, 12, 3) and image.mask[:7].all() and not image.mask[7:].any()


def test_a_page_that_masks_the_picture_marks_missing_data(tmp_path):
    has_data = GREYS[1] > 900
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREYS[0], metadata=None)
        tiff.write(has_data, photometric="mask", subfiletype=4, metadata=None)
    assert_array_equal(read_image(tmp_path / "a.tif").mask, ~has_data)


@pytest.mark.parametrize(
    ("options", "metres"),
    [
        ({}, None),
        ({"resolution": (72, 72)}, None),
        ({"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None),
        ({"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}, 5e-7),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}, 2.5e-7),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "pixel"}}, None),
        ({"imagej": True, "metadata": {"unit": "um", "spacing": "0,5", "finterval": "x"}}, 1e-6),
        ({"ome": True}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 8}}, 4e-6),
        ({"extratags": geo_tags()}, 0.5),
        ({"extratags": geo_tags(more=[3076, 0, 1, 9002])}, 0.1524),
        ({"extratags": geo_tags(more=[3076, 0, 1, 9036])}, 500),
        ({"extratags": geo_tags(more=[3076, 0, 1, 9007])}, None),  # links
        ({"extratags": geo_tags(more=[3072, 0, 1, 2263])}, 0.5 * 1200 / 3937),  # New York, in feet
        ({"extratags": geo_tags(1e-5, model=2)}, 1.1132 * 0.5**0.5),
    ],
)
def test_a_pixels_size_is_known_only_where_the_file_means_it(options, metres, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREYS[0], **options)
    assert pixel_size(tmp_path / "a.tif") == pytest.approx(metres)
