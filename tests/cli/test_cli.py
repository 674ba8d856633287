import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import fgraph as fg
from fgraph.cli import main
from fgraph.solvers.base import Solver
from fgraph.solvers.incumbent import Incumbent
from tests.support.models import grid


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.uai").write_text("BAYES 2 2 2 2 1 0 2 0 1 2 .8 .2 4 .9 .1 .2 .8")
    (tmp_path / "m.evid").write_text("1 1 1")
    (tmp_path / "far.evid").write_text("1 9 1")
    fg.write(fg.union([fg.read("m.uai")] * 2), "union.npz")


def output(capsys, command):
    assert main(command.split()) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("options", ["--evidence m.evid", "--observe 1=1 --solver residual"])
def test_solve_as_json(capsys, options):
    result = json.loads(output(capsys, f"solve m.uai {options} --json"))
    assert result["marginals"]["0"] == pytest.approx([1 / 3, 2 / 3])
    assert result["log_z"] == pytest.approx(np.log(0.24))
    assert {"solver", "converged", "iterations", "updates", "exact"} < set(result)


def test_unknown_bounds_are_null_in_json(capsys):
    result = json.loads(output(capsys, "solve m.uai --task pr --solver parallel --json"))
    assert (result["upper_bound"], result["exact"]) == (None, False)


@pytest.mark.parametrize(
    ("task", "header", "numbers"),
    [
        ("mar", "MAR", [2, 2, 1 / 3, 2 / 3, 2, 0, 1]),
        ("map", "MPE", [2, 1, 1]),
        ("PR", "PR", [np.log10(0.24)]),
    ],
)
def test_competition_format(capsys, tmp_path, task, header, numbers):
    output(capsys, f"solve m.uai --evidence m.evid --task {task} -o out")
    first, second = (tmp_path / "out").read_text().splitlines()
    assert first == header
    assert list(map(float, second.split())) == pytest.approx(numbers)


def test_tables_for_spreadsheets(capsys, tmp_path):
    def rows(command, name):
        output(capsys, f"solve m.net {command} -o {name}")
        lines = (tmp_path / name).read_text().splitlines()
        return list(csv.reader(lines, delimiter="," if name.endswith("csv") else "\t"))

    (tmp_path / "m.net").write_text(
        'node a { states = ("-1" "=1+1" "x, y"); } potential (a) { data = (1 2 1); }'
    )
    header, *body = rows("", "out.csv")
    assert header == ["variable", "state", "probability"]
    assert [row[:2] for row in body] == [["a", "-1"], ["a", "'=1+1"], ["a", "x, y"]]
    assert [float(row[2]) for row in body] == pytest.approx([0.25, 0.5, 0.25])
    assert rows("--task map", "out.TSV") == [["variable", "state"], ["a", "'=1+1"]]
    found = dict(zip(*rows("--task pr --observe a=-1.0", "out.csv"), strict=True))
    assert float(found["log_z"]) == pytest.approx(np.log(0.25))


def test_observations_are_values_before_they_are_ids_and_indices(capsys, tmp_path):
    (tmp_path / "m.net").write_text(
        "node 1 { states = (1.0 2.0); } node 2 { states = (10 20); } node c { states = (yes no); }"
        "potential (1) { } potential (2) { } potential (c) { }"
    )
    text = output(capsys, "solve m.net --observe 1=1 2=20 c=1 --task map --json")
    assert json.loads(text)["states"] == [0, 1, 1]
    assert main(["solve", "m.net", "--observe", "2=1"]) == 2


def test_convert_then_info_and_text(capsys):
    output(capsys, "convert m.uai m.fg.gz")
    facts = json.loads(output(capsys, "info m.fg.gz --json"))
    assert (facts["variables"], facts["factors"], facts["forest"]) == (2, 2, True)
    assert "0: 0.76  1: 0.24" in output(capsys, "solve m.fg.gz")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve absent.uai", "absent.uai: No such file"),
        ("solve m.uai --evidence far.evid", "far.evid: variable id 9"),
        ("solve m.uai --observe 0=7", "m.uai: variable 0 has states 0 to 1"),
        ("solve m.uai --observe 0=0 0=1", "probability zero"),
        ("solve m.uai --observe wet", "NAME=STATE"),
        ("solve m.uai --task best", "invalid choice"),
        ("solve m.uai -o nowhere/out", "nowhere/out: No such file"),
        ("solve m.uai -o out.xlsx", "should end in .json, .csv"),
        ("solve m.uai --json -o out.csv", "should end in .json"),
        ("solve m.uai -o ./m.uai", "would replace an input"),
        ("solve union.npz", "a batch or a union"),
        ("convert m.uai m.doc", "m.doc: cannot tell the format"),
    ],
)
def test_failures_exit_with_2_and_one_line(capsys, command, message):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(command.split()))
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_failure_is_the_exit_status_of_the_process():
    command = [sys.executable, "-m", "fgraph", "info", "absent.uai"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)


def test_dot_files_have_arrows_only_for_bayesian_networks(capsys, tmp_path):
    output(capsys, "draw m.uai -o m.dot")
    assert (tmp_path / "m.dot").read_text().endswith('[label="1"];\n  0 -> 1;\n}\n')
    (tmp_path / "m.uai").write_text("MARKOV 2 2 2 1 2 0 1 4 1 2 3 4")
    output(capsys, "draw m.uai -o m.dot")
    assert (tmp_path / "m.dot").read_text().endswith("0.15];\n  0 -- 2;\n  1 -- 2;\n}\n")


def test_names_come_first_and_stay_text(capsys, tmp_path):
    (tmp_path / "m.net").write_text(
        r'node a { states = ("1" "0" ">=2"); fgraph_name = "$a\"];\\"; }'
        "potential (a) { data = (1 1 2); }"
    )
    for state, expected in (("0", [0, 1, 0]), (">=2", [0, 0, 1])):
        text = output(capsys, f"solve m.net --observe 0={state} --solver junction-tree --json")
        assert [*json.loads(text)["marginals"].values()] == [expected]
    output(capsys, "draw m.net -o m.dot")
    assert r'[label="$a\"];\\"];' in (tmp_path / "m.dot").read_text()


@pytest.mark.parametrize(("name", "start"), [("m.png", b"\x89PNG"), ("m.svg", b"<?xml")])
def test_draw(capsys, tmp_path, name, start):
    output(capsys, f"draw m.uai -o {name}")
    assert (tmp_path / name).read_bytes().startswith(start)


def test_every_solver_has_a_name(capsys):
    public = [getattr(fg, name) for name in fg.__all__]
    for solver in (kind for kind in public if isinstance(kind, type) and issubclass(kind, Solver)):
        name = re.sub("(?<=[a-z])(?=[A-Z])", "-", solver.__name__).lower()
        task = "mar" if "marginals" in solver.tasks else "map"
        assert json.loads(output(capsys, f"solve m.uai --task {task} --solver {name} --json"))


def test_marginal_map(capsys, tmp_path):
    (tmp_path / "w.uai").write_text("MARKOV 2 3 2 1 2 1 0 6 .4 0 0 .2 .2 .2")
    (tmp_path / "w.query").write_text("1 1\n")
    command = "solve w.uai --task mmap --query w.query"
    result = json.loads(output(capsys, f"{command} --json"))
    assert (result["states"], result["optimal"]) == ([-1, 1], True)
    assert result["log_score"] == pytest.approx(np.log(0.6))
    assert output(capsys, command).split("\n\n")[1].split() == ["1", "1"]
    for name, text in [("out", "MMAP\n1 1 1\n"), ("out.csv", "variable,state\n1,1\n")]:
        output(capsys, f"{command} -o {name}")
        assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize(
    ("options", "query", "message"),
    [
        ("--task mmap", "", "go together"),
        ("--query q", "1 0", "go together"),
        ("--task mmap --query q", "1 2", "q:1:3: expected a variable from 0 to 1"),
        ("--task mmap --query q", "2 0", "ends before the 2 query variables"),
        ("--task mmap --query q", "1 0 1", "expected the end of the file"),
        ("--task mmap --query q -o q", "1 0", "would replace an input"),
    ],
)
def test_bad_queries(capsys, tmp_path, options, query, message):
    (tmp_path / "q").write_text(query)
    assert main(f"solve m.uai {options}".split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("task", ["map", "mmap --query q"])
def test_an_interrupt_still_writes_the_best_so_far(capsys, tmp_path, monkeypatch, task):
    g, x = grid((30, 30), 3, scale=2.0)
    asked, report, seen = x.ravel()[::2], Incumbent.report, []
    fg.write(g, "hard.npz")
    (tmp_path / "q").write_text(" ".join(map(str, [len(asked), *asked])))

    def interrupt(incumbent, progress):
        report(incumbent, progress)
        if incumbent.last.best is not None:
            seen.append(incumbent.last.best)
            raise KeyboardInterrupt

    monkeypatch.setattr(Incumbent, "report", interrupt)
    assert main(f"solve hard.npz --task {task} -o best.json".split()) == 130
    written = json.loads((tmp_path / "best.json").read_text())
    assert written["states"] == seen[0].states.tolist() and not written["optimal"]
    assert min(np.take(written["states"], asked)) >= 0
    assert "best assignment so far" in capsys.readouterr().err


def test_a_formulas_solutions_are_counted_and_its_broken_clauses_minimised(tmp_path, capsys):
    (tmp_path / "f.cnf").write_text("p cnf 10 3\n1 2 3 4 5 6 7 8 9 10 0\n-1 0\n2 -2 0\n")
    assert main(["solve", "f.cnf", "--task", "pr", "--json"]) == 0
    assert np.exp(json.loads(capsys.readouterr().out)["log_z"]) == pytest.approx(2**9 - 1)
    (tmp_path / "f.cnf").write_text("p cnf 1 2\n1 0\n-1 0\n")
    assert main(["solve", "f.cnf", "--task", "map", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_score"] == -1
    with pytest.raises(fg.FormatError, match=r"only for \.cnf"):
        fg.read("m.uai", hard=True)
