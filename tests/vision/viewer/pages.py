"""Small images and models, and ways to read a page as its user sees it."""

import itertools

import numpy as np

import vision
from vision.descriptors import ColourAndArea
from vision.models import PatchCRF
from vision.patches import SLIC

NAMES = [
    "</script><script>window.ran = 1</script>",
    "<!-- \"a\" & 'b' $data",
    "<img src=x> ñ\u2028",
]
FILES = ['<b onclick="x">it\'s &amp; $style #ü.png', "portrait.png"]
_VISITS = itertools.count()


def sample(seed, shape):
    rows, columns = np.indices(shape)
    mask = (rows > shape[0] // 2) * (1 + (columns > shape[1] // 3))
    colours = np.array([[90, 120, 200], [70, 150, 60], [110, 140, 60]])
    noise = np.random.default_rng(seed).normal(0, 12, (*shape, 3))
    return (colours[mask] + noise).clip(0, 255).astype(np.uint8), np.where(columns < 5, -1, mask)


IMAGES, MASKS = zip(sample(0, (60, 90)), sample(1, (80, 50)), strict=True)
# The pages' masks disagree with the model: a little in the second image, and more in the first.
TRUTHS = [mask.copy() for mask in MASKS]
TRUTHS[0][5:25, 50:85], TRUTHS[1][5:20, 10:30] = 1, 2


def trained(structure, patches=None, masks=MASKS, legend=NAMES):
    parts = patches or SLIC(40), [ColourAndArea()], structure, PatchCRF(l2=1.0)
    return vision.Segmenter("independent", *parts, legend=legend, n_jobs=1).fit(IMAGES, masks)


def visit(page, path, settings=""):
    page.goto(f"{path.as_uri()}?{next(_VISITS)}#{settings}")  # a new query loads it anew
    return ready(page)


def ready(page, name=""):
    script = "name => state.scene && byId('name').textContent.startsWith(name)"
    page.wait_for_function(script, arg=name)
    return page


def show(page, *arguments, **options):
    page.goto("about:blank")
    page.set_content(vision.view(*arguments, **options).html)
    return ready(page)


def place(page, row, column, shape=(60, 90), pane="#labelling"):
    """Where a pixel lies on the screen. A pane centres the image and makes it as large as fits."""
    box = page.eval_on_selector(pane, "canvas => canvas.getBoundingClientRect().toJSON()")
    scale = min(box["height"] / shape[0], box["width"] / shape[1])
    return (
        box["x"] + box["width"] / 2 + (column + 0.5 - shape[1] / 2) * scale,
        box["y"] + box["height"] / 2 + (row + 0.5 - shape[0] / 2) * scale,
    )


def colour_at(page, pane, row, column):
    script = """(canvas, [x, y]) => {
        const { left, top } = canvas.getBoundingClientRect();
        const at = [x - left, y - top].map((place) => place * devicePixelRatio);
        return [...canvas.getContext('2d').getImageData(...at, 1, 1).data.slice(0, 3)];
    }"""
    return np.array(page.eval_on_selector(pane, script, place(page, row, column, pane=pane)))


def drawing(page, canvas="#labelling"):
    """A checksum of a canvas's pixels."""
    script = """c => new Int32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height)
        .data.buffer).reduce((sum, word) => (31 * sum + word) | 0)"""
    return page.eval_on_selector(canvas, script)


def drag(page, start, *points):
    page.mouse.move(*start)
    page.mouse.down()
    for point in points:
        page.mouse.move(*point)
    page.mouse.up()


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def tab_to(page, selector):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"Tab does not reach {selector}")
