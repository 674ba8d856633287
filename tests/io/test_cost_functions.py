"""The formats of optimisation problems, against their definitions and against toulbar2."""

import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from tests.support.files import saved
from tests.support.models import seeds

WCSP = """sample 3 3 5 50
2 3 3
0 7 0
-2 0 1 1 2
0 2 0
1 1 50
2 0 2 1 -1
1 1 0 1
2 4
2 1 2 -1 >= 0 1
"""
CFN = """{"problem": {"name": "sample", "mustbe": "<50"},
"variables": {"x": ["a", "b"], "y": 3, "z": 3},
"functions": {
"constant": {"scope": [], "defaultcost": 7, "costs": []},
"again": {"scope": ["x", 2], "costs": "pair"},
"pair": {"scope": ["x", "y"], "defaultcost": 1, "costs": ["a", 2, 0, 1, 1, 50]},
"one": {"scope": ["y"], "costs": [0, 0, "4"]},
"order": {"scope": ["y", "z"], "type": ">=", "params": [0, 1]}}}
"""
TERSE_CFN = """# neither quotes nor tags
{ {sample <50.0} {x [a b] y 3 z -3}
{ {[] 7 []} again {[x 2] pair} pair {[x y] 1 [a 2 0 1 1 50]} {[y] [0 0 4.0]} {[y z] >= [0 1]} } }
"""
CNF = "c a comment\np cnf 4 3\n1 -2 0\n2 3\nc within a clause\n-1 0 -3 0\n%\n0\n"
WCNF = "p wcnf 3 3 10\n10 1 -2 0\n3 2 3 0\n4 -1 0\n"
NEW_WCNF = "c no header\nh 1 -2 0\n3 2 3 0\n4 -1 0\n"
SAMPLES = {"m.wcsp": WCSP, "m.cfn": CFN, "t.cfn": TERSE_CFN, "m.cnf": CNF, "m.wcnf": WCNF}
SAMPLES["n.wcnf"] = NEW_WCNF


def energies(g):
    return -g.log_score(np.moveaxis(np.indices(g.n_states), 0, -1))


@pytest.mark.parametrize("name", ["m.wcsp", "m.cfn", "t.cfn"])
def test_one_network_in_each_format(tmp_path, name):
    g, pair = fg.read(saved(tmp_path, name, SAMPLES[name])), np.array([[1, 1, 0], [1, np.inf, 1]])
    order = [[0, 1, np.inf], [0, 0, 1], [0, 0, 0]]
    expected = 7 + pair[:, :, None] + pair[:, None] + np.array([[0], [0], [4]]) + order
    assert_array_equal(energies(g), expected)
    assert name == "m.wcsp" or (g.names, g.state_names("x")) == (["x", "y", "z"], ["a", "b"])


def test_formulas_in_each_layout(tmp_path):
    x, y, z, _ = np.indices((2, 2, 2, 2))
    broken = (y > x).astype(int) + (x > y + z) + z
    assert_array_equal(energies(fg.read(saved(tmp_path, "m.cnf", CNF))), broken)
    expected = (np.where(y > x, np.inf, 0) + 3 * (y + z == 0) + 4 * x)[..., 0]
    for text in WCNF, NEW_WCNF:
        assert_array_equal(energies(fg.read(saved(tmp_path, "m.wcnf", text))), expected)
    without_top = fg.read(saved(tmp_path, "m.wcnf", WCNF.replace("3 10", "3")))
    assert_array_equal(energies(without_top), (10 * (y > x) + 3 * (y + z == 0) + 4 * x)[..., 0])


@pytest.mark.parametrize("name", SAMPLES)
def test_files_as_people_save_them(tmp_path, name):
    text = SAMPLES[name]
    expected = energies(fg.read(saved(tmp_path, name, text)))
    for variant in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode("utf-16"),
        "\n" + text.replace("\n", " \n\n  ").replace(" ", "\t"),
        text.rstrip(),
    ):
        assert_array_equal(energies(fg.read(saved(tmp_path, name.upper(), variant))), expected)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_is_read_or_refused_with_its_place(tmp_path, name):
    words = SAMPLES[name].replace("\n", " \n ").split(" ")
    damage = ["", "-1", "0", "0.5", "1e30", "99", "nan", "inf", "-inf", "x", "[", "]"]
    texts = [" ".join(words[:i]) for i in range(len(words))]
    texts += [" ".join([*words[:i], w, *words[i + 1 :]]) for i in range(len(words)) for w in damage]
    for text in texts[::3]:
        try:
            g = fg.read(saved(tmp_path, name, text))
        except fg.FormatError as error:
            assert str(error).startswith(f"{tmp_path / name}:")
        else:
            assert g.log_score(np.zeros(g.n_variables, int)) < np.inf


def weights_of_first(g, n):
    """The log weights of the file's own variables, with the extra ones summed out."""
    with np.errstate(divide="ignore"):
        return np.log(fg.joint(g, np.arange(n)).table) + fg.log_partition(g).log_z


@given(rng=seeds)
@settings(max_examples=15)
def test_clauses_of_any_length(tmp_path_factory, rng):
    n, lines = 13, []
    states, expected = np.indices((2,) * n), np.zeros((2,) * n)
    for length in rng.integers(0, n + 1, 6):
        literals = (1 + rng.choice(n, length, rng.random() < 0.3)) * rng.choice([-1, 1], length)
        weight = np.inf if length > 3 and rng.random() < 0.3 else rng.integers(4)
        holds = np.any([states[abs(k) - 1] == (k > 0) for k in literals], axis=0)
        expected -= np.where(holds, 0, weight)
        lines.append(" ".join(map(str, [min(weight, 99), *literals, 0])))
    text = "\n".join([f"p wcnf {n} 6 99", *lines])
    g = fg.read(saved(tmp_path_factory.mktemp("clauses"), "m.wcnf", text))
    assert_allclose(weights_of_first(g, n), expected, atol=1e-9)


def test_a_very_long_clause_takes_room_in_proportion(tmp_path):
    n = 1000
    literals = " ".join(str(k if k % 3 else -k) for k in range(1, n + 1))
    units = "".join(f"{2 + (k != 500)} {-k if k % 3 else k} 0\n" for k in range(1, n + 1))
    g = fg.read(saved(tmp_path, "m.wcnf", f"h {literals} 0\n{units}"))
    best = fg.most_probable(g)
    assert g.n_variables < 1.3 * n and best.log_score == -2 and best[499] == 1


@pytest.mark.parametrize("default", [0, 2, 9])
def test_a_wide_function_with_few_tuples(tmp_path, default):
    rng, shape = np.random.default_rng(default), (2, 3, *[2] * 14)
    tuples = np.unique(rng.integers(shape, size=(12, len(shape))), axis=0)
    costs, expected = rng.integers(10, size=len(tuples)), np.full(shape, float(default))
    expected[tuple(tuples.T)] = costs
    numbers = [
        16,
        3,
        1,
        9,
        *shape,
        16,
        *range(16),
        default,
        len(tuples),
        *np.c_[tuples, costs].flat,
    ]
    g = fg.read(saved(tmp_path, "m.wcsp", " ".join(map(str, ["wide", *numbers]))))
    assert len(g._model.values.common.data) < 10_000
    assert_allclose(weights_of_first(g, 16), np.where(expected < 9, -expected, -np.inf), atol=1e-9)


def network(bound, *tables):
    functions = {f"f{i}": {"scope": [0], "costs": table} for i, table in enumerate(tables)}
    problem = {"name": "n", "mustbe": bound}
    return json.dumps({"problem": problem, "variables": [len(tables[0])], "functions": functions})


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        (network("<10", [1, 10, "inf"]), [-1, -np.inf, -np.inf]),
        (network("<10", [0, 12, 15], [0, -5, 0]), [0, -7, -np.inf]),  # 12 - 5 is under the bound
        (network("<-1.5", [0, 0], [-2, -1]), [2, -np.inf]),
        (network(">-3", [4, -2, -3]), [4, -2, -np.inf]),
    ],
)
def test_bounds_with_negative_costs_and_maximising(tmp_path, text, scores):
    assert_array_equal(-energies(fg.read(saved(tmp_path, "m.cfn", text))), scores)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "m.wcsp",
            "n 2 2 1 9 2 2\n2 0 1 -1 salldiff var 1",
            ":2:10: .* function 'salldiff' is not",
        ),
        ("m.cfn", CFN.replace('">="', '"wregular"'), ":8:41: .* function 'wregular' is not"),
        ("m.wcsp", "n 1 2 1 9 2 1 0 0 2 1 3 1 4", "listed again with another cost"),
        ("m.wcsp", "n 1 2 1 9 2 1 0 0 1 2 3", "a state from 0 to 1"),
        ("m.wcsp", "n 2 3 2 9 2 3 -1 0 0 0 1 1 0 -1", "another shape"),
        ("m.wcsp", "n 2 2 1 9 2 2 2 0 0 0 0", "appears twice"),
        ("m.wcsp", "n 2 9 1 9 99999 99999 2 0 1 0 0", "the limit for a file of this size"),
        ("m.cfn", CFN.replace("0, 0, ", "0, "), "function 3 needs 3 costs"),
        ("m.cfn", CFN.replace('["a", 2', '["c", 2'), "expected a state .* found 'c'"),
        ("m.cfn", CFN.replace('["y"]', '["w"]'), "expected a variable, found 'w'"),
        ("m.cfn", CFN.replace('"y": 3', '"x": 3'), "two variables are named 'x'"),
        ("m.cfn", CFN.replace('"y": 3', '"2": 3'), ":2:32: a name cannot be a number"),
        ("m.cfn", CFN.replace('"a", "b"', "1, 2"), "a name cannot be a number"),
        ("m.cfn", CFN.replace("<50", ">0"), "cannot be maximised"),
        ("m.cfn", CFN.replace('"b"', '"b c"'), "cannot hold a space"),
        ("m.cfn", CFN.replace('"b"', '"b,c"'), "cannot hold a space"),
        ("m.cfn", json.dumps(json.loads(CFN), sort_keys=True), "order problem, variables, func"),
        ("m.wcnf", "h 1 2 0 \n3 -1\n5 -2 0", ":2:1: this clause does not end with 0"),
        ("m.cnf", "1 2 0", "a header"),
        ("m.cnf", "p cnf 2 2\n1 2 0", "expected 1, the number of clauses"),
        ("m.cnf", "p cnf 2 1\n1 3 0", ":2:3: expected a literal from -2 to 2"),
        ("m.cnf", "p cnf 2 1\n1 2", "does not end with 0"),
        ("m.cnf", "p cnf 2000000000 0", "a number of variables"),
        ("m.cnf", "p cnf 1 0\nc p weight 1 0.3 0", ":2:5: weights of literals"),
        ("m.wcnf", "-3 1 0", "a clause's weight"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(fg.FormatError, match=message):
        fg.read(saved(tmp_path, name, text))


def test_these_formats_are_not_written(tmp_path):
    with pytest.raises(fg.FormatError, match="only reads this format"):
        fg.write(fg.FactorGraph(), tmp_path / "m.wcsp")


# It keeps the format of its first file in global state, so each file takes a process.
EVERY_SOLUTION = """
import json, sys, pytoulbar2
network = pytoulbar2.CFN(verbose=-1)
network.Read(sys.argv[1])
network.Solve(allSolutions=10**6)
print(json.dumps(network.GetSolutions()))
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.wcsp", WCSP),
        ("m.cfn", CFN),
        ("m.cfn", network("<10.0", [0, 12.5, 15], [0, -5, 0])),
        ("m.wcnf", WCNF),
        (
            "formulas.wcsp",
            "f 4 4 6 99 -4 -4 -4 -4 2 0 1 -1 > 0 2 2 1 2 -1 <= 1 1 2 2 3 -1 < 0 3 "
            "2 0 3 -1 = 1 2 2 0 2 -1 disj 1 2 5 2 1 3 -1 sdisj 1 2 3 3 7 11",
        ),
    ],
)
def test_toulbar2_finds_the_same_solutions(tmp_path, name, text):
    pytest.importorskip("pytoulbar2")
    path = saved(tmp_path, name, text)
    printed = subprocess.check_output([sys.executable, "-c", EVERY_SOLUTION, path], text=True)
    theirs = {tuple(states): cost for cost, states in json.loads(printed.splitlines()[-1])}
    ours = energies(fg.read(path))
    every = itertools.product(*map(range, ours.shape))
    assert theirs == {states: ours[states] for states in every if ours[states] < math.inf}
