"""Fitting Bayesian networks, against EM by enumeration and against counting."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import fgraph as fg
from fgraph.learn import counts, em, fit_network
from tests.support.networks import joint_table, random_dynamic, random_network


def tables(g):
    return [np.exp(g.log_table(f)) for f in range(g.n_factors)]


def expected_counts(g, states, weights):
    joint, found = joint_table(g), [0] * g.n_factors
    for row, weight in zip(states, weights, strict=True):
        masks = [(np.arange(k) == s) | (s < 0) for k, s in zip(g.n_states, row, strict=True)]
        posterior = np.zeros_like(joint)
        posterior[np.ix_(*masks)] = joint[np.ix_(*masks)]
        for f in range(g.n_factors):
            own = np.einsum(posterior, range(joint.ndim), g.scope(f))
            found[f] = found[f] + weight * own / posterior.sum()
    return found


def with_gaps(g, n, share, seed=0):
    states = np.array(fg.sample(g, n, rng=seed).states)
    states[np.random.default_rng(seed).random(states.shape) < share] = -1
    return states


def as_rows(names, states):
    return dict(zip(names, np.ma.masked_less(states, 0).T, strict=True))


@pytest.mark.parametrize(("seed", "batch_from"), [(0, 0), (1, 0), (0, 2), (1, 2), (2, 2)])
def test_the_fit_is_a_fixed_point_of_em_by_enumeration(seed, batch_from, monkeypatch):
    monkeypatch.setattr(counts, "_GAPS_IN_A_BATCH", batch_from)
    monkeypatch.setattr(counts, "_ENTRIES_PER_GAP", 1e9)
    g, axes = random_network(seed)
    states, weights = with_gaps(g, 60, 0.3), np.random.default_rng(0).integers(0, 4, 60)
    fitted = fit_network(g, as_rows(g.names, states), 0.5, sample_weight=weights, tol=1e-14)
    assert fitted.names == g.names
    totals = expected_counts(fitted, states, weights)
    for found, start, total, axis in zip(tables(fitted), tables(g), totals, axes, strict=True):
        total = (total + 0.5) * (start > 0)
        np.testing.assert_allclose(found, total / total.sum(axis, keepdims=True), atol=1e-5)
        assert ((found == 0) == (start == 0)).all()


def test_sequences_of_different_lengths_share_their_tables():
    g, lengths = random_dynamic(0), [1, 3, 0, 2, 3, 2]
    parts = [with_gaps(fg.unroll(g, n), 1, 0.3, seed=i) for i, n in enumerate(lengths) if n]
    rows = as_rows("aby", np.concatenate([part.reshape(-1, 3) for part in parts]))
    fitted = fit_network(g, rows, lengths=lengths, tol=1e-14)
    totals = [np.ones(t.shape) for t in tables(g)[:5]]
    for part in parts:
        chain = fg.unroll(fitted, part.size // 3)
        for f, own in enumerate(expected_counts(chain, part, [1])):
            totals[[0, 1, 4][f] if f < 3 else [2, 3, 4][f % 3]] += own
    for found, total in zip(tables(fitted), [*totals, totals[4]], strict=True):
        np.testing.assert_allclose(found, total / total.sum(-1, keepdims=True), atol=1e-5)


def test_arcs_and_complete_rows_give_smoothed_counts_that_write_as_bif(tmp_path):
    rows = pd.DataFrame(
        {
            "n": [10.0, 2.0, 2.0, 2.0],
            "pain": ["None", "NA", "NA", "None"],
            "size": pd.Categorical(list("SSLS"), list("SML")),
            "ok": [True, False, True, True],
        }
    )
    fg.write(fit_network([("n", "pain")], rows), tmp_path / "a.bif")
    g = fg.read(tmp_path / "a.bif")
    assert list(map(g.state_names, g.names)) == [
        ["2", "10"],
        ["NA", "None"],
        ["S", "M", "L"],
        ["False", "True"],
    ]
    np.testing.assert_allclose(tables(g)[1], [[3 / 5, 2 / 5], [1 / 3, 2 / 3]])
    np.testing.assert_allclose(tables(g)[2], np.array([4, 1, 2]) / 7)
    unsmoothed = fit_network(nx.DiGraph([("size", "ok")]), rows, prior=0)
    np.testing.assert_allclose(tables(unsmoothed)[3], [[1 / 3, 2 / 3], [0.5, 0.5], [0, 1]])


def latent_classes(n):
    rng = np.random.default_rng(0)
    chances = np.where(rng.random((n, 1)) < 0.3, 0.9, 0.2)
    return pd.DataFrame(rng.random((n, 5)) < chances, columns=list("abcde"))


def test_a_hidden_variable_is_found_from_uniform_tables():
    g = fit_network([("h", x) for x in "abcde"], latent_classes(4000), states={"h": 2})
    assert sorted(tables(g)[5]) == pytest.approx([0.3, 0.7], abs=0.03)
    assert sorted(tables(g)[0][:, 1]) == pytest.approx([0.2, 0.9], abs=0.03)


def test_extrapolation_saves_passes_and_loses_nothing(monkeypatch):
    def fit():
        passes, arcs = [], [("h", x) for x in "abcde"]
        options = {"n_starts": 1, "tol": 1e-7, "max_iter": 3000, "progress": passes.append}
        g = fit_network(arcs, rows, 0, states={"h": 3}, **options)
        return fg.log_partition(g.condition_rows(rows)).log_z.sum(), len(passes)

    rows = latent_classes(500)
    quick = fit()
    monkeypatch.setattr(em, "_PLAIN_STEPS", 10**6)
    plain = fit()
    assert quick[0] > plain[0] - 0.01 and quick[1] < plain[1] / 2


def test_shards_and_threads_do_not_change_the_result(monkeypatch):
    g = random_network(3)[0]
    rows = as_rows(g.names, with_gaps(g, 100, 0.2))
    whole = tables(fit_network(g, rows, max_iter=3, tol=0))
    monkeypatch.setattr(em, "_SHARD_CELLS", 150)
    one, two = (tables(fit_network(g, rows, max_iter=3, tol=0, threads=n)) for n in (1, 2))
    assert all(map(np.array_equal, one, two)) and all(map(np.allclose, one, whole))


def test_a_network_too_wide_for_exact_inference_is_fitted_if_gaps_are_few():
    x = np.arange(1600).reshape(40, 40)
    cells = np.random.default_rng(0).choice([0, 1, np.nan], (30, 1600), p=[0.72, 0.18, 0.1])
    g = fit_network(
        fg.grid_edges(x), pd.DataFrame(cells), 0, states=dict.fromkeys(x.flat, 2), tol=1e-3
    )
    assert np.mean([table.flat[1] for table in tables(g)]) == pytest.approx(0.2, abs=0.02)


def gate():
    g = fg.FactorGraph()
    g.add_variables(3, 2, names=list("abc"))
    g.add_factor(["a"], potentials=[1, 1])
    g.add_factor(["b"], potentials=[1, 0])
    g.add_factor(list("abc"), fg.Or())
    return g


def test_structured_and_fixed_tables_stay_and_evidence_serves_as_rows():
    rows = {"c": [1, 1, 1, 0]}
    for fitted in (fit_network(gate(), rows), fit_network(gate().condition_rows(rows))):
        np.testing.assert_allclose(tables(fitted)[0], [1 / 3, 2 / 3])
        assert np.array_equal(tables(fitted)[2], tables(gate())[2]) and fitted.n_rows is None
    assert tables(fit_network(gate(), {"a": [0, 0, 0]}, fixed=["b"]))[1].tolist() == [1, 0]
    freed = fit_network(gate(), {"b": [1, 1, 0]}, keep_zeros=False)
    np.testing.assert_allclose(tables(freed)[1], [0.4, 0.6])


@pytest.mark.parametrize(
    ("network", "rows", "options", "message"),
    [
        (gate(), {"b": [0, 0, 1]}, {}, "row 2 has probability zero.*'b'"),
        (gate(), {"a": [1, 1, 0], "c": [1, 1, 1]}, {}, "row 2 has probability zero.*'b'"),
        (gate(), {"a": [0]}, {"fixed": ["a"]}, "'a' has no conditional distribution"),
        (gate(), {"a": []}, {}, "no row"),
        (gate(), None, {}, "either as rows"),
        (gate(), {"a": [0]}, {"prior": -1}, "prior"),
        (gate(), {"a": [0]}, {"lengths": [1]}, r"\(name, 0\)"),
        (random_dynamic(0), {"y": [0]}, {"lengths": [2]}, "sum to the 1 rows"),
        (list(itertools.permutations("ab")), {"a": [0], "b": [0]}, {}, "cycle"),
        ([("a", "B")], {"a": [0], "b": [0]}, {}, "'B' has no column"),
        ([], pd.DataFrame([[0, 1]], columns=["a", "a"]), {}, "two columns"),
        (["ab"], {"a": [0], "b": [0]}, {}, "a pair"),
        (nx.Graph([("a", "b")]), {"a": [0], "b": [0]}, {}, "direction"),
        ([], {"a": [None]}, {}, "'a' is empty"),
        ([], {"a": np.linspace(0, 1, 99)}, {}, "ranges"),
        ([("a", "c"), ("b", "c")], dict.fromkeys("abc", range(999)), {}, "table of 'c'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(network, rows, options, message):
    with pytest.raises(fg.FactorGraphError, match=message):
        fit_network(network, rows, **options)


@pytest.mark.parametrize("n_rows", [3, 200])
def test_a_table_on_which_the_data_does_not_bear_is_kept(n_rows):
    g = fg.FactorGraph()
    g.add_variables(4, [2, 2, 100, 2], names=["hidden", "middle", "seen", "never"])
    for scope in ([0], [0, 1], [1, 2]):
        g.add_factor(scope, potentials=np.ones(g.n_states[scope]))
    g.add_factor([1, 3], potentials=[[9, 1], [2, 8]])
    fitted = fit_network(g, {"seen": np.arange(n_rows) % 100}, tol=1e-4)
    np.testing.assert_allclose(tables(fitted)[3], [[0.9, 0.1], [0.2, 0.8]])


def test_stopping_early_warns():
    with pytest.warns(fg.ConvergenceWarning, match="max_iter=2"):
        fit_network([("h", "a"), ("h", "b")], latent_classes(50), states={"h": 2}, max_iter=2)


@pytest.mark.parametrize(
    ("cells", "states", "counts"),
    [
        (["1.0", 1, "1", "2.0", "10"], ["1", "2.0", "10"], [3, 1, 1]),
        (["TRUE", True, "true", "False"], ["False", "TRUE"], [1, 3]),
        (["F ", "F", "M"], ["F", "M"], [2, 1]),
        (["a ", "a", " b"], [" b", "a"], [1, 2]),
        (list("TYNFnA"), list("AFNTYn"), [1] * 6),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"], [1] * 3),
    ],
)
def test_plain_spellings_of_one_value_are_one_state(cells, states, counts):
    g = fit_network([], {"x": cells}, prior=0)
    assert g.state_names("x") == states
    np.testing.assert_allclose(np.exp(g.log_table(0)) * len(cells), counts)


@pytest.mark.parametrize("cells", [["Wet", "wet"], ["1.1", "1.10"], ["Y", "Yes"], ["01", "1"]])
def test_doubtful_spellings_stay_apart(cells):
    with pytest.warns(UserWarning, match="different states of 'x'"):
        assert fit_network([], {"x": cells}).state_names("x") == cells


def test_arcs_in_a_table():
    arcs = pd.DataFrame({"To": ["a"], "From": ["b"]})
    assert fit_network(arcs, {"a": [0, 1], "b": [0, 1]}).scope(0) == (1, 0)
