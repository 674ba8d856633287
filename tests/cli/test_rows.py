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
        ("sep=;\r\n" + CASES.replace(",", ";")).encode("utf-8-sig"),
        ('"SEP=:"\n' + CASES.replace(",", ":")).encode(),
        CASES.replace(",", "|").encode(),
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


def test_a_kept_variable_is_evidence_unless_it_is_ignored():
    first = solved("--keep", "pain")[0]
    assert first["pain"] == "None" and float(first["'=ill=-no"]) == pytest.approx(0.75)
    first = solved("--keep", "pain", "--ignore", "pain")[0]
    assert first["pain"] == "None" and float(first["'=ill=-no"]) == pytest.approx(0.5)
    last = solved("--keep", "pain", "--task", "map")[2]
    assert (last["pain (given)"], last["pain"]) == ("", "None")


def test_best_states_can_be_read_as_cases():
    Path("cases.csv").write_text("id,pain,=ill\na,NA,'-no\n")
    assert float(solved()[0]["log_z"]) == pytest.approx(np.log(0.2))
    best = solved("--task", "map")
    Path("out.csv").replace("cases.csv")
    assert solved("--task", "map", "--ignore", "log_score", "optimal") == best


def test_a_result_beyond_ascii_has_the_mark_that_excel_needs():
    Path("cases.csv").write_text("id,pain\nZoë,NA\n", "cp1252")
    solved()
    assert Path("out.csv").read_bytes().startswith("id,".encode("utf-8-sig"))
    assert "Zoë" in Path("out.csv").read_text("utf-8")


def test_decimal_commas_between_semicolons():
    Path("cases.csv").write_text(
        "id;dose;picks;price;weight, in kg, or so, roughly\n"
        "a;1,5;1,2;1,500;0,5\nb;10;1,2,3;2;1\nc;2;2;2;2,5\n"
    )
    Path("arcs.csv").write_text("sep=;\nfrom;to\npicks;price\n")
    weight = "weight, in kg, or so, roughly"
    options = ["--rows", "cases.csv", "--ignore", "id", "--weight", weight, "-o", "net.bif"]
    assert main(["fit", "--arcs", "arcs.csv", "--prior", "0", *options]) == 0
    g = fg.read("net.bif")
    assert list(map(g.state_names, g.names)) == [
        ["1.5", "2", "10"],
        ["1,2", "1,2,3", "2"],
        ["1,500", "2"],
    ]
    np.testing.assert_allclose(np.exp(g.log_table(0)), [0.125, 0.625, 0.25])
    assert [row["dose=1.5"] for row in solved("--ignore", weight)] == ["1", "0", "0"]


def test_fit_from_a_model_and_from_arcs(capsys):
    Path("cases.csv").write_text("pain,=ill,n\nNone,yes,3\nNA,yes,1\n.,-no,4\n")
    Path("arcs.csv").write_text("from,to\n=ill,pain\n")
    options = ["--rows", "cases.csv", "--weight", "n", "--missing", ".", "-o", "out.xdsl"]
    assert main(["fit", "net.bif", *options]) == 0
    expected = [[0.5, 0.5, 0], [4 / 7, 2 / 7, 1 / 7]]
    np.testing.assert_allclose(np.exp(fg.read("out.xdsl").log_table(1)), expected)
    command = ["fit", "--arcs", "arcs.csv", "--prior", "0", *options]
    assert main(command) == 2
    assert "line 3: NA in column 'pain' could be a gap or a state" in capsys.readouterr().err
    assert main([*command, "--missing", "NA", "-o", "out.bif"]) == 0
    assert fg.read("out.bif").state_names("pain") == ["None"]
    assert main([*command, "--missing", ""]) == 0
    g = fg.read("out.xdsl")
    assert g.state_names("pain") == ["NA", "None"]
    np.testing.assert_allclose(np.exp(g.log_table(0))[1], [0.25, 0.75])


@pytest.mark.parametrize("command", ["solve", "fit"])
@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("pain,=ill\n\nNA,yes\nworse,yes\n", "", "cases.csv: line 4: variable 'pain'"),
        ("pain,=ill\nNA,yes\nbad,-no\n", "", "line 3"),
        ("pain,=ill\nNA\n", "", "line 2 has 1 cells"),
        ("sep=;\npain;=ill\nNA\n", "", "line 3 has 1 cells"),
        ('pain,=ill\nNA,"yes\nNA,yes\nNA,yes\n', "", "cases.csv:2: "),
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
