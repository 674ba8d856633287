"""The examples run, and the compiled layers keep to the import rules."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.end_to_end


def run_example(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_demo_writes_a_picture(tmp_path, monkeypatch):
    run_example("stereo.py", "--scale", 0.25, "-o", tmp_path / "out.png", monkeypatch=monkeypatch)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["restore.py", "volume.py"])
def test_restoring_examples_remove_most_of_the_error(name, tmp_path, monkeypatch):
    found = run_example(name, "--size", 40, "-o", tmp_path / "out.png", monkeypatch=monkeypatch)
    assert all(after < 0.8 * before for before, after in found["errors"])


def test_diagnosis_example(monkeypatch):
    diagnoses = run_example("diagnosis.py", monkeypatch=monkeypatch)["diagnoses"]
    assert diagnoses.idxmax(axis=1).tolist() == ["flu", "hay fever", "cold", "cold"]
    assert diagnoses.iloc[-1].tolist() == pytest.approx([0.10, 0.03, 0.08])


def test_network_example_tells_seeing_from_doing(monkeypatch):
    found = run_example("network.py", monkeypatch=monkeypatch)
    assert found["seen"] == pytest.approx([0.3, 0.5], abs=0.03)
    assert found["done"] == pytest.approx([0.5, 0.3], abs=0.03)


def test_hmm_example_recovers_its_parameters(monkeypatch):
    found = run_example("hmm.py", monkeypatch=monkeypatch)
    assert found["transition"] == pytest.approx(found["TRUE_TRANSITION"], abs=0.03)
    assert found["emission"] == pytest.approx(found["TRUE_EMISSION"], abs=0.05)


def test_ldpc_example_corrects_errors(tmp_path, monkeypatch):
    found = run_example(
        "ldpc.py", "--frames", 20, "-o", tmp_path / "o.png", monkeypatch=monkeypatch
    )
    received, _, decoded = found["rates"][-1]
    assert decoded < received / 50


def test_tagging_example_finds_foods_that_it_has_not_seen(monkeypatch):
    assert run_example("tagging.py", monkeypatch=monkeypatch)["accuracy"] > 0.9


def test_sudoku_example(monkeypatch):
    grid = run_example("sudoku.py", monkeypatch=monkeypatch)["solution"]
    boxes = grid.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)
    assert grid[0, 0] == 8
    assert all(sorted(line) == list(range(1, 10)) for line in (*grid, *grid.T, *boxes))


def test_the_examples_that_train_through_bp_learn(monkeypatch):
    pytest.importorskip("torch")
    found = run_example("rbm.py", "--steps", 25, "--hidden", 6, monkeypatch=monkeypatch)
    assert found["learnt"] < found["alone"] - 0.02
    found = run_example("grid_crf.py", "--steps", 15, "--size", 12, monkeypatch=monkeypatch)
    assert found["accuracies"]["with the CRF"] > found["accuracies"]["the network alone"] + 0.03


def test_import_needs_only_numpy():
    script = """
import sys, numpy
before = set(sys.modules)
import fgraph
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert {name for name in found.split() if "cython" not in name} == {"fgraph"}


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("fgraph/core", r"libc\.|posix\.|fgraph[./]core[./]"),
        (
            "bindings",
            r"libc\.|cpython\.|numpy$|scipy\.linalg$|"
            r"fgraph[./]core[./]|bindings/|fgraph\._native\.thresholds$",
        ),
    ],
)
def test_cython_imports_run_one_way(folder, allowed):
    """import-linter does not see `cimport` or `include`."""
    statement = re.compile(r"^\s*(?:from|c?import|include) \"?([\w./]+)", re.MULTILINE)
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".pyx", ".pxi", ".pxd")]
    targets = {target for path in paths for target in statement.findall(path.read_text())}
    assert targets
    assert [target for target in targets if not re.match(allowed, target)] == []


def test_solvers_load_on_first_use():
    script = """
import sys, fgraph
assert not {"fgraph.solvers", "fgraph.io"} & set(sys.modules)
assert set(fgraph.__all__) <= set(dir(fgraph)) and not hasattr(fgraph, "absent")
from fgraph import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)
