"""Strokes that are painted in a real browser, and the files that it saves."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import vision
from tests.vision.viewer.pages import (
    FILES,
    IMAGES,
    NAMES,
    colour_at,
    drag,
    place,
    press,
    ready,
    show,
    tab_to,
    texts,
    visit,
)
from vision.cli import main

pytestmark = pytest.mark.end_to_end


@pytest.fixture(autouse=True)
def project(folder, tmp_path, monkeypatch):
    shutil.copytree(folder / "images", tmp_path / "images")
    monkeypatch.chdir(tmp_path)


def opened(page, arguments, settings=""):
    assert main(["view", *arguments.split(), "-o", "page.html"]) == 0
    return visit(page, Path("page.html").absolute(), settings)


def add_class(page, name):
    page.fill("#class-name", name)
    page.keyboard.press("Enter")


def paint(page, *pixels, **where):
    drag(page, *(place(page, *pixel, **where) for pixel in pixels))


def save(page):
    """Unpacks the archive here, and returns its names."""
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall()
        return archive.namelist()


def saved(images="images"):
    return vision.load_dataset(images, strokes="strokes")[1]


def test_paint_train_correct_and_train_again(watched):
    page, names = opened(watched, "images"), [NAMES[0], "2", "__proto__"]
    for name in names[0], "typo":
        add_class(page, name)
    paint(page, (50, 10), (50, 80))
    page.fill("#class-name", names[1])
    page.click("#rename")
    press(page, "1")
    paint(page, (10, 10), (10, 80))
    page.reload()
    assert texts(ready(page), "#classes span") == names[:2]
    assert save(page) == ["strokes/legend.json", f"strokes/{FILES[0]}"]
    (first,) = saved()
    assert (first[10, 10:81] == 0).all() and (first[50, 10:81] == 1).all()
    assert (first[13:48] == -1).all()

    train = "train --images images --strokes strokes -o model.npz"
    assert main([*train.split(), "--preset", "independent"]) == 0
    legend = vision.load("model.npz").legend_
    opened(page, "model.npz images --strokes strokes", "order=files")
    assert page.is_disabled("#undo")  # the files have taken the strokes over
    page.evaluate("localStorage.clear()")
    assert tuple(colour_at(ready(page), "#beside", 50, 40)) == legend.colours[1]
    add_class(page, names[2])
    paint(page, (30, 10), (30, 80), pane="#beside")
    press(page, "n 1")
    paint(ready(page, FILES[1]), (5, 5), shape=(80, 50))
    save(page)
    again = saved()
    assert again.legend.names == tuple(names) and again[1][5, 5] == 0
    assert np.array_equal(np.where(again[0] == 2, -1, again[0]), first) and again[0][30, 40] == 2
    page.click("#clear")
    save(page)  # which must replace the earlier file
    assert len(saved()) == 1
    images = vision.datasets.Images.of("images")
    page_of_old_model = vision.view(vision.load("model.npz"), images, strokes="strokes")
    assert f'"name": "{names[2]}"' in page_of_old_model.html
    press(opened(page, "model.npz images", "order=files"), "1")
    paint(page, (20, 20))
    assert "again with --strokes" in page.text_content("#status")


def test_an_older_archive_loses_no_strokes(watched):
    page = opened(watched, "images")
    add_class(page, "sky")
    paint(page, (10, 10), (10, 80))
    save(page)
    shutil.copytree("strokes", "older")
    press(page, "c S K Y Enter")  # which is no second class
    paint(page, (30, 10), (30, 80))
    save(page)
    (wanted,) = saved()
    assert wanted[30, 40] == 0
    assert main(["view", "images", "--strokes", "older", "-o", "page.html"]) == 0
    os.utime("page.html", (1e9, 1e9))  # the page is told from the last one by its second
    page.reload()
    assert "lacks the strokes" in ready(page).text_content("#status")
    save(page)
    assert np.array_equal(saved()[0], wanted)
    opened(page, "images --strokes strokes")
    assert page.is_disabled("#undo") and page.text_content("#status") == "Strokes on 1 image."


def test_size_eraser_undo_and_the_keyboard(watched):
    Path("names.txt").write_text("sky\nland\n")
    page = opened(watched, "images --legend names.txt")
    scale = place(page, 0, 1)[0] - place(page, 0, 0)[0]
    page.fill("#size", "80")
    paint(page, (30, 20))
    press(page, "e")
    page.fill("#size", "2")
    paint(page, (0, 20), (59, 20))
    paint(page, (30, 0), (30, 89))
    press(page, "Control+z Control+z Control+Shift+z 2")
    tab_to(page, "#labelling")
    page.mouse.move(0, 0)
    press(page, "Enter Shift+ArrowRight Shift+ArrowDown Enter ArrowDown")
    save(page)
    rows, columns = np.indices((60, 90))
    wanted = np.where(
        (np.hypot(rows - 30, columns - 20) <= round(40 / scale, 1)) & (columns != 20), 0, -1
    )
    wanted[[30, 30, 31], [45, 46, 46]] = 1
    assert np.array_equal(saved()[0], wanted)
    Image.fromarray(IMAGES[0][::-1]).save(f"images/{FILES[0]}")  # another image by the same name
    assert opened(page, "images").text_content("#classes") == "" and page.is_disabled("#save")


@pytest.mark.parametrize(
    "legend",
    [
        {f"class {k}": k for k in range(100)},
        {"black": (0, 0, 0), "white": (255, 255, 255)},
    ],
)
def test_the_files_keep_any_legend(watched, legend):
    page = show(watched, None, vision.datasets.Images.of("images"), legend=legend)
    page.fill("#size", "2")
    paint(page, (10, 10), (10, 80))
    page.fill("#class-name", last := [*legend][-1])
    press(page, "Enter")
    paint(page, (11, 10), (11, 80))  # a thin line beside another is no fringe of it
    assert "Save them before you leave" in page.text_content("#status")  # it has no address
    save(page)
    masks = saved()
    assert masks.legend.names == tuple(legend) and masks.legend.values == tuple(
        zip(legend.values())
    )
    assert masks[0][9:13, 40].tolist() == [-1, 0, [*legend].index(last), -1]


def test_a_stack_gets_a_stack_of_strokes(watched):
    stack = np.random.default_rng(0).integers(0, 4000, (3, 60, 90), np.uint16)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    Path("names.json").write_text(json.dumps({"cell": 1, "wall": 700}))
    page = opened(watched, "stack.tif --legend names.json")
    for key, index in ("1", 1), ("2", 2):
        press(page, f"n {key}")
        paint(ready(page, f"stack.tif[{index}]"), (10 * index, 10), (10 * index, 80))
    assert save(page)[1:] == ["strokes/stack.tif"]
    assert tifffile.imread("strokes/stack.tif")[:, [10, 20], 40].tolist() == [
        [0, 0],
        [1, 0],
        [0, 700],
    ]
    assert saved("stack.tif").slices == (1, 2)
    page.evaluate("localStorage.clear()")
    painted = opened(page, "stack.tif --strokes strokes").locator("#images .painted img")
    assert painted.evaluate_all("all => all.map((own) => own.alt)") == [
        "stack.tif[1]",
        "stack.tif[2]",
    ]


def test_images_of_one_name_keep_their_folders_and_a_turned_one_its_strokes(watched):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    for case in "ab":
        Path("cases", case).mkdir(parents=True)
        Image.fromarray(np.rot90(IMAGES[0])).save(f"cases/{case}/x.jpg", exif=exif)
    page = opened(watched, "cases --legend objects", "image=b/x.jpg")
    paint(page, (10, 80))
    assert save(page)[1:] == ["strokes/b/x.png"] and saved("cases")[0][10, 80] == 0
    html = vision.view(None, vision.datasets.Images.of("cases"), strokes="strokes").html
    assert html.count('"strokesChecksum"') == 1 and html.index('"b/x"') < html.index('"strokesCh')
    html = vision.view(None, vision.datasets.Images.of("images"), strokes="strokes").html
    assert '"strokesChecksum"' not in html and '"name": "object"' in html  # which are yet to paint
