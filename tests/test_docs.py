"""The site builds, and every fenced block of the docs runs.

A command that installs, builds or times is only checked to name what exists.
"""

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
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import fgraph.cli
import vision.cli
from tests.support.scenes import scene

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *(?:```|~~~)(.*?)\n(.*?)^ *(?:```|~~~)", re.DOTALL | re.MULTILINE)
PROGRAMS = {"fgraph": fgraph.cli.main, "fgraph-vision": vision.cli.main}
TUTORIALS = runpy.run_path(ROOT / "docs/site/figures.py")["TUTORIALS"]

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
    (folder / "strokes").mkdir()
    Image.fromarray(strokes).save(folder / "strokes/3.png")
    (folder / "strokes/legend.json").write_text('{"ground": 1, "sky": 2, "brick": 3}')
    shutil.copytree(folder / "strokes", folder / "corrections")
    (folder / "corrections/legend.json").write_text('{"0": 0, "1": 1, "2": 2}')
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


def run_blocks(page):
    """A page's blocks share one folder and one namespace, which is returned."""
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
    return namespace


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in TUTORIALS], ids=lambda page: page.name
)
def test_every_block_runs(page, photographs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(photographs, tmp_path / "page"))
    run_blocks(page)


@each_page
def test_commands_in_the_text_name_what_exists(page):
    prose = FENCED.sub("", page.read_text())
    for line in re.findall(r"`((?:make|pip install|python -m benchmarks) [^`]+)`", prose):
        check_names(line)


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_prints_what_it_says_and_has_its_pictures(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (page := ROOT / "docs" / name).read_text()
    figures = TUTORIALS[name](SimpleNamespace(**run_blocks(page)))
    said = re.findall(r"^print\(.*  # (.*)", text, re.M)
    assert capsys.readouterr().out.splitlines()[: len(said)] == said  # commands print after these
    assert list(figures) == re.findall(r"images/tutorial-(\w+).png", text)


def test_the_site_has_no_broken_link_and_describes_every_public_name(tmp_path):
    pytest.importorskip("sphinx")
    pytest.importorskip("torch")
    build = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", ROOT / "docs/site", ROOT, tmp_path]
    subprocess.run(build, check=True)
    html = "".join(page.read_text() for page in tmp_path.glob("docs/reference/*.html"))
    ids = set(re.findall(r'id="([\w.]+)"', html))
    public = [
        (f"{page.stem}.{name}", value)
        for page in ROOT.glob("docs/reference/*.rst")
        for name, value in public_names(importlib.import_module(page.stem)).items()
    ]
    for path, value in public:
        # A dataclass without a docstring is given its signature as one.
        assert value.__doc__ and not value.__doc__.startswith(f"{path.split('.')[-1]}("), path
        if path not in ids:
            assert any(other in ids for other, same in public if same is value), path
            continue
        for member in dir(value):
            home = str(getattr(getattr(value, member, None), "__module__", None))
            if not member.startswith("_") and home.startswith(("fgraph", "vision")):
                assert f"{path}.{member}" in ids


def public_names(module):
    defined = re.findall(r"^(?:def|class) ([^\W_]\w*)", Path(module.__file__).read_text(), re.M)
    return {name: getattr(module, name) for name in getattr(module, "__all__", defined)}
