"""`fgraph solve --rows` and `fgraph fit`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import fgraph as fg
from fgraph.cli import main

pytestmark = pytest.mark.end_to_end

CASES = "id,pain,=ill\n=1+1,None,\n007,NA,?\n@x,,-no\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = fg.FactorGraph()
    g.add_variable("=ill", ["-no", "yes"])
    g.add_variable("pain", ["None", "NA", "bad"])
    g.add_factor(["=ill"], potentials=[0.5, 0.5])
    g.add_factor(["=ill", "pain"], potentials=[[0.6, 0.4, 0], [0.2, 0.1, 0.7]])
    fg.write(g, "net.bif")
    Path("cases.csv").write_text(CASES)


def solved(*options):
    command = ["solve", "net.bif", "--rows", "cases.csv", "--keep", "id", "-o", "out.csv"]
    assert main([*command, *options]) == 0
    return list(csv.DictReader(Path("out.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    "data",
    [
        CASES.encode(),
        CASES.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CASES.replace(",", "\t").encode("utf-16"),
        ("\n" + CASES.replace(",", " , ").replace("\n", ",\n\n")).encode(),
    ],
)
def test_posteriors_for_each_row_with_text_kept_as_text(data):
    Path("cases.csv").write_bytes(data)
    rows = solved()
    assert [row["id"] for row in rows] == ["'=1+1", "007", "'@x"]
    assert [float(row["'=ill=-no"]) for row in rows] == pytest.approx([0.75, 0.8, 1])
    assert [float(row["log_z"]) for row in rows] == pytest.approx(np.log([0.4, 0.25, 0.5]))


def test_best_states_and_impossible_rows():
    Path("cases.csv").write_text(CASES + "z,bad,-no\n")
    rows = solved("--task", "map", "--allow-impossible")
    assert [row["'=ill"] for row in rows] == ["'-no"] * 3 + [""]
    assert [row["pain"] for row in rows] == ["None", "NA", "None", ""]
    assert solved("--allow-impossible")[3]["pain=bad"] == ""


def test_fit_from_a_model_and_from_arcs(capsys):
    Path("cases.csv").write_text("pain,=ill,n\nNone,yes,3\nNA,yes,1\n.,-no,4\n")
    Path("arcs.csv").write_text("from,to\n=ill,pain\n")
    options = ["--rows", "cases.csv", "--weight", "n", "--missing", ".", "-o", "out.xdsl"]
    assert main(["fit", "net.bif", *options]) == 0
    expected = [[0.5, 0.5, 0], [4 / 7, 2 / 7, 1 / 7]]
    np.testing.assert_allclose(np.exp(fg.read("out.xdsl").log_table(1)), expected)
    assert main(["fit", "--arcs", "arcs.csv", "--prior", "0", *options]) == 0
    g = fg.read("out.xdsl")
    assert g.state_names("pain") == ["NA", "None"] and "--missing 'NA'" in capsys.readouterr().err
    np.testing.assert_allclose(np.exp(g.log_table(0))[1], [0.25, 0.75])


@pytest.mark.parametrize("command", ["solve", "fit"])
@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("pain,=ill\n\nNA,yes\nworse,yes\n", "", "cases.csv: line 4: variable 'pain'"),
        ("pain,=ill\nNA,yes\nbad,-no\n", "", "line 3"),
        ("pain,=ill\nNA\n", "", "line 2 has 1 cells"),
        ("pain,pain\nNA,NA\n", "", "column 2"),
        (CASES, "", "no variable is named 'id'"),
        ("pain\n", "", "no cases"),
        ("pain\nNA\n", "cases.csv", "cases.csv: "),
    ],
)
def test_errors_name_the_line_and_write_nothing(command, text, output, message, capsys):
    Path("cases.csv").write_text(text)
    output = output or {"solve": "out.csv", "fit": "out.bif"}[command]
    assert main([command, "net.bif", "--rows", "cases.csv", "-o", output]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("out.*")) and Path("cases.csv").read_text() == text
