"""Inspecting a model in LabelView, in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

import vision
from tests.vision.viewer.pages import (
    FILES,
    IMAGES,
    MASKS,
    NAMES,
    TRUTHS,
    colour_at,
    drag,
    drawing,
    place,
    press,
    ready,
    show,
    tab_to,
    texts,
    trained,
)
from vision._pipeline.coupling import Coupling
from vision.cli import main
from vision.errors import VisionError
from vision.models.pyramid.mixing import split_and_merge
from vision.output import confusion
from vision.patches import SLIC, Grid
from vision.structure import AppearanceTree, FullGraph, NoLinks, Pyramid

pytestmark = pytest.mark.end_to_end


def bars(page):
    shares = dict(zip(texts(page, "#bars span"), texts(page, "#bars b"), strict=True))
    assert "0%" not in shares.values()
    return [float(shares.get(name, "0").rstrip("%")) / 100 for name in NAMES]


def shown_labels(page):
    return (
        np.reshape(page.evaluate("[...state.labels.values].join()").split(","), (60, 90)).astype(
            int
        )
        - 1
    )


def is_red(page, row, column):
    red, green, _ = colour_at(page, "#labelling", row, column)
    return red > 180 > 2 * green


def test_names_stay_text_and_no_folder_is_given_away(page, folder):
    page.mouse.move(*place(page, 10, 60))
    press(page, "m")
    assert texts(page, "#classes span") == texts(page, "#matrix tbody th") == NAMES
    assert page.text_content("#name") == FILES[0]
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        None,
        4,
        2,
    ]
    assert folder.name not in page.content()


def test_scores_are_those_of_evaluate_and_the_worst_image_comes_first(watched, model):
    page = show(watched, model, IMAGES[::-1], TRUTHS[::-1])
    each = [model.evaluate([image], [truth]) for image, truth in zip(IMAGES, TRUTHS, strict=True)]
    scores = model.evaluate(IMAGES, TRUTHS)
    assert texts(page, "#images b") == [f"{own.pixel_accuracy:.1%}" for own in each]
    assert texts(page, "#name, #accuracy") == ["image 1", f"{each[0].pixel_accuracy:.1%} right"]
    assert texts(page, "#overall b") == [f"{scores.pixel_accuracy:.1%}", f"{scores.mean_iou:.1%}"]
    page.select_option("#order", "iou")
    assert texts(page, "#images b") == sorted(f"{own.mean_iou:.1%}" for own in each)
    press(page, "m")
    cells = [float(text.strip("·") or 0) for text in texts(page, "#matrix td:not(.score)")]
    shares = 100 * scores.pixels / scores.pixels.sum(axis=1, keepdims=True)
    assert cells == pytest.approx(shares.ravel(), abs=0.5)
    page.check("#only-this")
    assert f"class accuracy {each[0].class_accuracy:.1%}" in page.text_content("#summary")


def test_a_mistake_leads_to_its_image_and_its_pixels(page, model):
    assert np.array_equal(shown_labels(page), model.predict(IMAGES[:1])[0])
    page.mouse.move(*place(page, 10, 60, pane="#beside"))
    assert texts(page, "#pixel, #predicted *:not(div, i), #true span") == [
        "x 60, y 10",
        NAMES[0],
        "wrong",
        NAMES[1],
    ]
    press(page, "w")
    assert [is_red(page, *at) for at in ((15, 70), (15, 20), (15, 1))] == [True, False, False]
    assert texts(page, "#mistakes button:nth-child(2) span") == [NAMES[2], NAMES[0]]
    page.click("#mistakes button:nth-child(2)")
    n = model.evaluate(IMAGES[1:], TRUTHS[1:]).pixels[2, 0]
    assert texts(ready(page, FILES[1]), "#images b")[0] == f"{n} px"
    press(page, "ArrowRight")
    assert not is_red(ready(page, FILES[0]), 15, 70)  # which is another mistake


def test_a_double_click_opens_the_thumbnail_under_it(watched):
    page = show(watched, None, [np.zeros((2, 2), np.uint8)] * 30)
    page.dblclick("#images button >> nth=9", delay=30)
    assert ready(page, "image 9").text_content("#position") == "10 / 30"


def test_the_pictures_zoom_and_pan_together_and_the_address_keeps_everything(page):
    page.fill("#blend", "1")
    press(page, "ArrowRight")  # though the slider has the focus
    x, y = place(ready(page, FILES[1]), 30, 20, (80, 50))
    across = place(page, 30, 20, (80, 50), "#beside")[0] - x
    page.mouse.move(x, y)
    page.mouse.wheel(0, -600)
    page.wait_for_function("() => viewport.zoom > 4")
    assert page.text_content("#pixel") == "x 20, y 30"
    drag(page, (x, y), (x + 40, y - 60))
    page.mouse.move(x + 40 + across, y - 60)
    assert page.text_content("#pixel") == "x 20, y 30"
    page.fill("#objects", "7")
    press(page, "w 2")
    page.reload()
    ready(page, FILES[1]).mouse.move(x + 40, y - 60)
    assert page.text_content("#pixel") == "x 20, y 30"
    assert [page.input_value(slider) for slider in ("#blend", "#objects")] == ["1", "7"]
    assert page.locator("#wrong:checked, #mixes:checked, #brush[aria-pressed=true]").count() == 3
    assert texts(page, "#classes label:has(:checked)") == [NAMES[1]]
    page.evaluate("location.hash = 'image=%&order=x&blend=y&view=1+z&true=a&tool=b'")  # spoilt
    ready(page, FILES[0])
    assert [page.input_value(own) for own in ("#order", "#blend")] == ["accuracy", "0.5"]


def test_the_keyboard_alone_is_enough_in_a_narrow_window(page, model):
    found, size = model.label(IMAGES[0]), page.viewport_size
    page.set_viewport_size({"width": 680, "height": 700})
    try:
        assert page.evaluate("document.documentElement.scrollWidth") <= 680
        tab_to(page, "#labelling")
        press(page, "Shift+ArrowRight Shift+ArrowUp Enter Enter")
        parent = found.scene.links.hierarchy.parents[found.patches.labels[29, 46]]
        assert texts(page, "#pixel, #node") == ["x 46, y 29", f"Super-patch {parent}"]
        press(page, "Tab ArrowRight")
        assert page.input_value("#blend") == "0.51"
        tab_to(page, "#dendrogram")
        press(page, "ArrowUp")
        assert page.text_content("#node").endswith(
            f" {found.scene.links.hierarchy.parents[parent]}"
        )
        press(page, "Escape ArrowRight")
        press(ready(page, FILES[1]), "m")
        tab_to(page, "#matrix button")
        press(page, "ArrowDown ArrowDown Enter")
        assert texts(page, "#mistakes [aria-pressed=true] span")[0] == NAMES[2]
    finally:
        page.set_viewport_size(size)


def test_the_slider_blends_the_legends_colours_but_not_over_unlabelled_pixels(page, model):
    shown = {}
    for blend in "0", "0.25", "1":
        page.fill("#blend", blend)
        shown[blend] = [colour_at(page, "#labelling", 50, 70), colour_at(page, "#beside", 10, 1)]
    label = model.label(IMAGES[0]).labels()[50, 70]
    assert tuple(shown["1"][0]) == model.legend_.colours[label]
    assert tuple(colour_at(page, "#beside", 10, 40)) == model.legend_.colours[0]
    assert shown["0"][0] == pytest.approx(IMAGES[0][50, 70], abs=35)
    assert shown["0.25"][0] == pytest.approx(0.75 * shown["0"][0] + 0.25 * shown["1"][0], abs=2)
    assert np.array_equal(shown["0"][1], shown["1"][1])


def test_each_layer_comes_and_goes(page):
    plain, drawings = drawing(page), set()
    for toggle in "#borders", "#edges", "#weak":
        page.check(toggle)
        drawings.add(drawing(page))
        page.uncheck(toggle)
    assert len(drawings - {plain}) == 3 and drawing(page) == plain


def test_pointing_shows_a_patch_and_clicks_climb_its_branch(page, model):
    found, position = model.label(IMAGES[0]), place(page, 50, 70)
    hierarchy, node = found.scene.links.hierarchy, found.patches.labels[50, 70]
    means = hierarchy.means(found.patch_probabilities)
    page.mouse.move(*position)
    assert page.text_content("#node") == f"Patch {node}"
    assert bars(page) == pytest.approx(means[node], abs=0.01)
    page.mouse.click(*position)
    for _ in range(3):
        page.mouse.click(*position)
        node = hierarchy.parents[node]
        assert page.text_content("#node") == f"Super-patch {node}"
        assert bars(page) == pytest.approx(means[node], abs=0.01)
    page.keyboard.press("Escape")
    assert page.text_content("#node") == "Whole image"


def test_the_dendrogram_draws_merges_at_their_costs_and_zooms_and_pans(page, model):
    hierarchy = model.label(IMAGES[0]).scene.links.hierarchy
    node, unmarked = 2 * hierarchy.n_patches - 3, drawing(page)
    x, y = page.evaluate("node => dendrogram.point(node)", node)
    page.hover("#dendrogram", position={"x": x, "y": y})
    facts = page.text_content("#node-facts")
    assert facts.startswith(f"{hierarchy.sizes[node]} patches")
    assert float(facts.split()[-1]) == pytest.approx(hierarchy.costs[-2], rel=0.01)
    assert drawing(page) != unmarked
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => dendrogram.span < state.scene.n / 2")
    before = page.evaluate("dendrogram.x(0)")
    top = page.locator("#dendrogram").bounding_box()["y"]
    drag(page, (200, top + 30), (170, top + 30))
    assert page.evaluate("dendrogram.x(0)") == pytest.approx(before - 30)
    assert (np.diff(hierarchy.costs) < 0).any()  # so the highest cost so far would be wrong
    script = (
        "costs => costs.map((c, m) => dendrogram.point(costs.length + 1 + m)[1] - dendrogram.y(c))"
    )
    assert page.evaluate(script, hierarchy.costs.tolist()) == pytest.approx(
        [0] * len(hierarchy.costs), abs=0.01
    )


def test_split_and_merge_agrees_with_python(page, model):
    hierarchy = model.label(IMAGES[0]).scene.links.hierarchy
    own = np.array(page.evaluate("state.scene.own.map((row) => [...row])"))
    assert own == pytest.approx(hierarchy.means(own[: hierarchy.n_patches]))
    for settings in (0.7, 0.3, 5), (0.2, 0.9, 1), (1, 0, 40), (0.5, 0.5, 40), (0, 1, 3):
        for slider, value in zip(("#split", "#merge", "#objects"), settings, strict=True):
            page.fill(slider, str(value))
        shown = page.evaluate("state.distributions.slice(0, state.scene.n).map((row) => [...row])")
        assert np.array(shown) == pytest.approx(split_and_merge(hierarchy, own, *settings))
    found = model.label(IMAGES[0])
    changed = np.mean(found.labels() != own[-1].argmax())  # everything is merged by now
    assert page.text_content("#effect").startswith(f"{changed:.1%} changed")
    counts = confusion(TRUTHS[0], shown_labels(page), 3)
    right = f"{counts.trace() / counts.sum():.1%}"
    assert page.text_content("#accuracy") == f"split and merge: {right} right"
    assert texts(page, "#images b, #overall-accuracy") == ["", "", right]
    press(page, "w")
    assert is_red(page, 50, 70) and not is_red(page, 15, 20)
    page.uncheck("#mixes")
    assert page.text_content("#accuracy") == f"{model.score(IMAGES[:1], TRUTHS[:1]):.1%} right"
    assert not is_red(page, 50, 70)


def test_a_notebook_shows_it_in_a_sandbox(watched, model):
    page = watched
    page.goto("about:blank")
    page.set_content(vision.view(model, IMAGES)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#bars li").first.wait_for()
    assert frame.locator("#classes span").all_text_contents() == NAMES
    assert frame.locator("#beside-title").text_content() == "Image"
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None


@pytest.mark.parametrize(
    ("structure", "patches", "has_tree"),
    [(AppearanceTree(), None, True), (NoLinks(), SLIC(1200), False), (FullGraph(), Grid(), False)],
)
def test_models_without_a_pyramid_or_a_tree_are_lent_them(watched, structure, patches, has_tree):
    model = trained(structure, patches)
    found = model.label(IMAGES[0])
    links = found.scene.links if has_tree else Pyramid()(found.picture, found.patches)
    page = show(watched, model, IMAGES[:1])
    page.check("#edges")
    assert page.evaluate("[...state.scene.edges]") == links.edges.ravel().tolist()
    assert page.evaluate("[...state.scene.weak]") == links.weak.ravel().tolist()
    assert ("has none" in page.text_content("#tree-note")) != has_tree
    assert "not used" in page.text_content("#pyramid-note")


def test_any_image_shows(watched, model):
    shapes = (1, 1, 3), (1, 70), (260, 200, 3)
    images = [np.full(shape, 99, np.uint8) for shape in shapes]
    page = show(watched, model, images, [np.full(shape[:2], -1) for shape in shapes])
    page.fill("#split", "0.5")
    for index in range(len(shapes)):
        ready(page, f"image {index}")
        page.click("#labelling", click_count=3)
        page.click("#dendrogram")
        assert sum(bars(page)) == pytest.approx(1, abs=0.02)
        assert "%" not in page.text_content("#accuracy")
        page.keyboard.press("ArrowRight")


def test_masks_are_read_in_the_training_masks_own_numbers():
    masks = [np.where(mask < 0, -1, 10 * mask + 10) for mask in MASKS]
    model = trained(NoLinks(), masks=masks, legend=None)
    counts = model.evaluate(IMAGES[:1], masks[:1]).pixels
    assert f'"confusion": [[0, 0, {counts[0, 0]}]' in vision.view(model, IMAGES, masks).html


@pytest.mark.parametrize("is_stack", [False, True])
def test_the_labels_and_the_order_are_those_that_segment_writes(
    watched, model, tmp_path, monkeypatch, is_stack
):
    """Of a large TIFF, which stays in its file; and of a stack, whose slices are joined."""
    monkeypatch.chdir(tmp_path)
    model = replace(model).knowing(model)
    if is_stack:
        model.coupling_ = Coupling(0.9, np.full(3, 1 / 3))
        slices = np.array([IMAGES[0], np.roll(IMAGES[0], 20, axis=1), IMAGES[0]])
        tifffile.imwrite("a.tif", slices, imagej=True, metadata={"axes": "ZYXS"})
    else:
        monkeypatch.setattr("vision._image_files.windows.LARGE", 100)
        tifffile.imwrite("a.tif", IMAGES[0], tile=(16, 16))
    model.save("model.npz")
    assert main(["segment", "model.npz", "a.tif", "-o", "out", "--rank", "rank.csv"]) == 0
    page = show(watched, model, images := vision.datasets.Images.of("a.tif"))
    if not is_stack:
        assert np.array_equal(shown_labels(page), Image.open("out/a.png"))
        return
    order = np.genfromtxt("rank.csv", int, delimiter=",", names=True)["slice"].tolist()
    assert page.evaluate("gallery.order") == order != sorted(order)
    written = tifffile.imread("out/a.tif")[order[0]]
    assert np.array_equal(shown_labels(page), written)
    assert not np.array_equal(model.predict([images[order[0]]])[0], written)


def test_bad_requests_are_refused(model, folder, capsys, monkeypatch):
    for arguments, cause in [
        ((replace(model), IMAGES), "call fit"),
        (("model.npz", IMAGES), "expected a Segmenter"),
        ((model, []), "not 0"),
        ((model, IMAGES * 501), "1 to 1000"),
        ((model, IMAGES, MASKS[:1]), "2 images and 1 masks"),
        ((model, IMAGES, MASKS[::-1]), "has shape"),
    ]:
        with pytest.raises(VisionError, match=cause):
            vision.view(*arguments)
    with pytest.raises(VisionError, match="needs image files"):
        vision.view(None, IMAGES, strokes=folder)
    monkeypatch.chdir(folder)
    for arguments, cause in [
        ("model.npz images -o a.png", "a.png: must end in .html"),
        ("model.npz -o a.html", "name the images after it"),
        ("images --scale 2 -o a.html", "--scale needs a model"),
        ("imgs -o a.html", "imgs: No such file"),
        ("images --strokes nowhere -o a.html", "nowhere: no such file"),
    ]:
        assert main(["view", *arguments.split()]) == 2
        assert cause in capsys.readouterr().err
