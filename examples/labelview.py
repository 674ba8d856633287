"""Trains a small model on masks made from strokes, and writes a LabelView page of its results.

The page shows the very photographs from which the training crops were cut, so its accuracies
say nothing about new ones.
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from skimage import data

import vision

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, default="labelview.html")
parser.add_argument("--preset", default="weak")
parser.add_argument(
    "--screenshots", type=Path, metavar="DIR", help="the manual's; needs Playwright and Chromium"
)
args = parser.parse_args()

drawings = json.loads(Path(__file__).with_name("strokes.json").read_text())
legend = vision.Legend.of({colour: name for name, colour in drawings.pop("colours").items()})
images, masks, painted = [getattr(data, name)() for name in drawings], [], []
for image, strokes in zip(images, drawings.values(), strict=True):
    scribbles = np.zeros(image.shape[:2], np.uint8)
    for name, lines in strokes.items():
        cv2.polylines(scribbles, list(map(np.array, lines)), False, legend.names.index(name) + 1, 5)
    painted.append(scribbles)
    masks.append(vision.scribble(image, scribbles) - 1)

crops = [np.s_[30:, 30:], np.s_[:-30, :-30]]
model = vision.Segmenter(args.preset, legend=legend)
model.fit(*([array[crop] for array in arrays for crop in crops] for arrays in (images, masks)))

with TemporaryDirectory() as folder:  # files lend the page their names
    paths = tuple(Path(folder, f"{name}.png") for name in drawings)
    for path, image in zip(paths, images, strict=True):
        vision.output.write_image(path, image)
    files = vision.datasets.Images(paths)
    vision.view(model, files, masks).save(args.output)
    unlabelled = vision.view(None, files, strokes=painted, legend=legend)
print(f"wrote {args.output}")

if args.screenshots:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(f"{args.output.absolute().as_uri()}#image=astronaut.png&borders=1")
        page.get_by_text("astronaut.png").wait_for()
        page.click("#labelling", position={"x": 205, "y": 95}, click_count=6)
        page.screenshot(path=args.screenshots / "labelview.jpg", quality=85)
        page = browser.new_page(viewport={"width": 1180, "height": 680})
        page.set_content(unlabelled.html)
        page.get_by_alt_text("coffee.png").click()
        page.get_by_text("coffee.png").wait_for()
        page.get_by_role("radio", name="coffee").click()
        page.screenshot(path=args.screenshots / "painting.jpg", quality=80)
