import csv
import json
import re
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import vision
from tests.support.scenes import scene
from vision._pipeline.presets import PRESET_NAMES
from vision.cli import main

PAINT = np.array([[0, 128, 0], [128, 128, 128], [128, 0, 0]], np.uint8)

pytestmark = pytest.mark.end_to_end


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(4):
        image, mask = scene(seed)
        Image.fromarray(image).save(folder / f"{seed}.png")
        Image.fromarray(PAINT[mask]).save(folder / f"{seed}_GT.bmp")
    (folder / "train.txt").write_text("0.jpg\n1.jpg\n2.jpg\n")
    options = "--list", folder / "train.txt", "--legend", "msrc9", "--preset", "weak"
    assert run("train", "--images", folder, *options, "-o", folder / "model.npz") == 0
    return folder


def test_train_prints_held_out_scores_by_class(folder, tmp_path, capsys):
    options = "--list", folder / "train.txt", "--legend", "msrc9"
    assert run("train", "--images", folder, *options, "-o", tmp_path / "model.npz") == 0
    table = capsys.readouterr().err.split("held out, %")[1]
    for name, own in vision.load(tmp_path / "model.npz").held_out.classes.items():
        assert not own["pixels"] or re.search(f"{name} .* {100 * own['iou']:.1f}\n", table)
        assert not own["pixels"] or own["iou"] > 0.8


def test_segmented_files_read_back_as_the_predictions(folder, tmp_path):
    assert (
        run("segment", folder / "model.npz", folder / "3.png", "-o", tmp_path, "--probabilities")
        == 0
    )
    model = vision.load(folder / "model.npz")
    images, masks = vision.load_dataset([folder / "3.png"], [tmp_path / "3.png"], legend="msrc9")
    assert_array_equal(masks[0], model.predict(images)[0])
    assert_array_equal(np.load(tmp_path / "3_probabilities.npy"), model.predict_proba(images)[0])
    assert Image.open(tmp_path / "3_overlay.jpg").height > 48


def test_evaluate_agrees_with_a_direct_count(folder, capsys):
    assert run("evaluate", folder / "model.npz", "--images", folder, "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    images, masks = vision.load_dataset(folder, legend="msrc9")
    is_right = np.equal(vision.load(folder / "model.npz").predict(images), list(masks))
    assert scores["pixel_accuracy"] == pytest.approx(is_right.mean())
    assert min(scores[key] for key in ("class_accuracy", "mean_iou", "patch_accuracy")) > 0.9


def test_evaluate_and_view_work_at_the_scale_that_is_given(folder, tmp_path, capsys):
    model, page = folder / "model.npz", tmp_path / "page.html"
    assert run("evaluate", model, "--images", folder, "--scale", 0.25, "--json") == 0
    score = partial(vision.load(model).score, *vision.load_dataset(folder, legend="msrc9"))
    assert json.loads(capsys.readouterr().out)["pixel_accuracy"] == score(scale=0.25) != score()
    assert run("view", model, folder / "3.png", "--scale", 0.25, "-o", page) == 0
    assert '"patchSize": [16, 12]' in page.read_text()
    assert run("view", model, folder / "3.png", "--scale", 0, "-o", page) == 2


def test_mistakes_exit_with_one_line_and_spoil_nothing(folder, tmp_path, capsys):
    model, before = folder / "model.npz", (folder / "3.png").read_bytes()
    (tmp_path / "3.jpg").write_text("not a picture")
    for arguments, message in [
        (["segment", model, folder / "3.png", "-o", folder], "3.png: is an input"),
        (
            ["segment", model, folder / "3.png", tmp_path / "3.jpg", "-o", tmp_path],
            "both be written",
        ),
        (["segment", model, tmp_path / "3.jpg", "-o", tmp_path], "3.jpg"),
        (
            ["segment", folder / "3.png", folder / "3.png", "-o", tmp_path],
            "not an fgraph.vision file",
        ),
        (["train", "--images", folder, "-o", tmp_path / "no" / "m.npz"], "No such file"),
        (["train", "--images", folder, "--preset", "best", "-o", model], "preset is one of"),
        (["categorize", "predict", model, folder], "holds a Segmenter"),
    ]:
        assert run(*arguments) == 2
        assert re.fullmatch(f"fgraph-vision: .*{re.escape(message)}.*\n", capsys.readouterr().err)
    assert (folder / "3.png").read_bytes() == before


def test_an_interrupt_keeps_old_files_and_waits_for_other_writers(folder, tmp_path, monkeypatch):
    both_written = threading.Barrier(2, timeout=60)

    def before_renaming(target, _):
        both_written.wait()
        if str(target).endswith("0.png"):
            raise KeyboardInterrupt
        time.sleep(0.2)

    for name in "0.png", "1.png":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr("shutil.copymode", before_renaming)
    images = folder / "0.png", folder / "1.png"
    assert run("segment", folder / "model.npz", *images, "--jobs", 2, "-o", tmp_path) == 130
    assert {path.name for path in tmp_path.iterdir()} == {"0.png", "1.png", "1_overlay.jpg"}
    assert (tmp_path / "0.png").read_text() == "old"


def test_a_terminated_command_unwinds_and_does_not_wait_for_its_jobs():
    script = """if True:
        import signal, threading, vision.cli
        def work(args):
            threading.Thread(target=threading.Event().wait).start()
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                print("cleared up")
        vision.cli.single._refine = work
        vision.cli.main()"""
    command = sys.executable, "-c", script, "refine", "a", "b", "-o", "c"
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "cleared up\n", "")


def test_the_help_lists_every_preset(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        run("train", "--help")
    assert set(PRESET_NAMES) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def test_categorize_from_a_csv_file(tmp_path, capsys):
    names = ["=1+1", "$sky$"]
    for seed in range(8):
        Image.fromarray(scene(seed, classes=(seed % 2,))[0]).save(tmp_path / f"{seed}.png")
    (tmp_path / "tags.csv").write_text("".join(f"{i}.png,{names[i % 2]}\n" for i in range(8)))
    data, model = ("--images", tmp_path, "--tags", tmp_path / "tags.csv"), tmp_path / "model.npz"
    assert run("categorize", "train", *data, "--shared", "-o", model) == 0
    assert (
        run("categorize", "evaluate", model, *data, "--json", "--curves", tmp_path / "c.svg") == 0
    )
    assert json.loads(capsys.readouterr().out)["mean_accuracy"] == 1
    assert "$sky$" in (tmp_path / "c.svg").read_text()
    assert (
        run("categorize", "predict", model, tmp_path / "0.png", "--evidence", tmp_path / "why") == 0
    )
    assert list(csv.reader(capsys.readouterr().out.splitlines()))[1][1] == "'=1+1"
    assert Image.open(tmp_path / "why" / "0_evidence.jpg").width > 600


def test_a_published_folder_trains_as_it_is(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(data / "as-published/labelme-voc")
    where = "--images", "JPEGImages", "--masks", "SegmentationClass"
    assert run("train", *where, "--preset", "acmst", "-o", tmp_path / "model.npz") == 0
    assert "(unlabelled)" in capsys.readouterr().err
    assert run("evaluate", tmp_path / "model.npz", *where, "--json") == 0
    assert json.loads(capsys.readouterr().out)["pixel_accuracy"] > 0.75
