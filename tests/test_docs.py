"""Every fenced block of the docs runs or, if it installs, builds or times, names what exists."""

import contextlib
import fnmatch
import importlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fgraph.cli
import vision.cli
from tests.vision.scenes import scene

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *(?:```|~~~)(.*?)\n(.*?)^ *(?:```|~~~)", re.DOTALL | re.MULTILINE)
PROGRAMS = {"fgraph": fgraph.cli.main, "fgraph-vision": vision.cli.main}

pytestmark = pytest.mark.end_to_end
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """The files that the docs' `fgraph-vision` commands take for granted."""
    folder = tmp_path_factory.mktemp("photographs")
    images, masks, tags = folder / "photos", folder / "masks", []
    images.mkdir()
    masks.mkdir()
    for seed in range(4):
        image, mask = scene(seed, (24, 32), classes=(0, 1 + seed % 2))
        Image.fromarray(image).save(images / f"{seed}.jpg")
        Image.fromarray(mask.astype(np.uint8)).save(masks / f"{seed}.png")
        tags.append(f"{seed}.jpg,{['sky', 'brick'][seed % 2]}\n")
    for name in ("images", "more-photos", "new-photos"):
        shutil.copytree(images, folder / name)
    shutil.copytree(masks, folder / "more-masks")
    for name in ("tags.csv", "more.csv"):
        (folder / name).write_text("".join(tags))
    strokes = np.zeros(mask.shape, np.uint8)
    strokes[::4] = 1 + mask[::4]
    Image.fromarray(image).save(folder / "photo.jpg")
    Image.fromarray(strokes).save(folder / "strokes.png")
    model = vision.Segmenter("independent").fit(*vision.load_dataset(images, masks))
    model.save(folder / "model.npz")
    return folder


def run(line):
    match shlex.split(line, comments=True):
        case [program, *arguments, ">", path] if program in PROGRAMS:
            with open(path, "w") as output, contextlib.redirect_stdout(output):
                assert PROGRAMS[program](arguments) == 0, line
        case [program, *arguments] if program in PROGRAMS:
            assert PROGRAMS[program](arguments) == 0, line
        case [_, *_]:
            check_names(line)


def check_names(line):
    match shlex.split(line, comments=True):
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), line
        case ["pip", "install" | "wheel", *_]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            for extras in re.findall(r"\[(.*?)\]", line):
                assert set(extras.split(",")) <= set(project["optional-dependencies"]), line
        case ["python", "-m", "benchmarks", *names]:
            from benchmarks.catalogue import WORKLOADS

            # This module has no workloads until it finds the public data.
            listed = (ROOT / "benchmarks/workloads/competition.py").read_text()
            for name in takewhile(lambda name: not name.startswith("-"), names):
                assert fnmatch.filter(WORKLOADS, f"{name}*") or f'"{name}"' in listed, line
        case _:
            pytest.fail(f"no test runs or checks the command {line!r}")


@each_page
def test_every_block_runs(page, photographs, tmp_path, monkeypatch):
    """A page's blocks share one namespace and one folder."""
    monkeypatch.chdir(shutil.copytree(photographs, tmp_path / "page"))
    namespace = {}
    for language, code in FENCED.findall(page.read_text()):
        assert language in ("python", "sh"), f"no test runs this block:\n{code}"
        if language == "python":
            if "import torch" in code:
                pytest.importorskip("torch")
            exec(compile(textwrap.dedent(code), page.name, "exec"), namespace)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run(line)


@each_page
def test_links_and_commands_in_the_text_name_what_exists(page):
    text = prose(page)
    for line in re.findall(r"`((?:make|pip install|python -m benchmarks) [^`]+)`", text):
        check_names(line)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_describes_every_public_name(tmp_path):
    pytest.importorskip("pdoc")
    pytest.importorskip("torch")
    script = ROOT / "docs/reference/generate.py"
    subprocess.run([sys.executable, script, tmp_path], check=True)
    for module in map(importlib.import_module, runpy.run_path(script)["MODULES"]):
        html = (tmp_path / f"{module.__name__.replace('.', '/')}.html").read_text()
        defined = re.findall(r"^(?:def|class) ([^\W_]\w*)", Path(module.__file__).read_text(), re.M)
        for name in getattr(module, "__all__", defined):
            value = getattr(module, name)
            # A dataclass without a docstring is given its signature as one.
            assert value.__doc__ and not value.__doc__.startswith(f"{name}("), name
            assert f'id="{name}"' in html
            for member in dir(value):
                home = str(getattr(getattr(value, member, None), "__module__", None))
                if not member.startswith("_") and home.startswith(("fgraph", "vision")):
                    assert f'id="{name}.{member}"' in html
