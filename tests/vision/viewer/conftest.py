import shutil

import numpy as np
import pytest
from PIL import Image

from tests.vision.viewer.pages import FILES, IMAGES, TRUTHS, trained, visit
from vision.cli import main
from vision.structure import Pyramid

QUICK = [
    "--disable-gpu",
    "--force-device-scale-factor=0.5",
    "--disable-software-rasterizer",
    "--single-process",
    "--disable-features=RenderDocument",
]


@pytest.fixture(scope="package")
def model():
    return trained(Pyramid())


@pytest.fixture(scope="package")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    for name, arrays in ("images", IMAGES), ("masks", TRUTHS):
        (folder / name).mkdir()
        for file, array in zip(FILES, arrays, strict=True):
            Image.fromarray(array.astype(np.uint8)).save(folder / name / file)
    model.save(folder / "model.npz")
    paths = [str(folder / name) for name in ("model.npz", "images", "masks", "page.html")]
    assert main(["view", paths[0], "--masks", paths[2], paths[1], "-o", paths[3]]) == 0
    return folder


@pytest.fixture(scope="package")
def tab():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUICK)
        screen = {"viewport": {"width": 1000, "height": 700}, "device_scale_factor": 0.5}
        yield browser.new_page(**screen, offline=True)  # few pixels are quick to draw
        browser.close()


@pytest.fixture
def watched(tab):
    """Every test also shows that its page asks for nothing and reports no error."""
    faults = []

    def check(request):
        if not (request.url.startswith(("data:", "blob:")) or request.is_navigation_request()):
            faults.append(request.url)

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: message.type != "error" or faults.append(message.text),
        "request": check,
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.mouse.move(0, 0)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def page(watched, folder):
    """The command's page, with a model and masks."""
    return visit(watched, folder / "page.html")
