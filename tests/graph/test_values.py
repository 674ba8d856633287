"""What a value means as a state, and an integer as a variable."""

import io
import pickle
from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from tests.support.models import chain


def one_variable(states):
    g = fg.FactorGraph()
    g.add_variable("x", states)
    return g


def observed(graph, variable="x"):
    """The state that is certain, or -1, for the graph or for each of its rows."""
    p = fg.marginals(graph)[variable]
    return np.where(p.max(axis=-1) == 1, p.argmax(axis=-1), -1).tolist()


@pytest.mark.parametrize(
    ("states", "column", "indices"),
    [
        (["1.0", "2.0", "3.0"], [1, 2.0, "3", np.nan, Decimal("1.00")], [0, 1, 2, -1, 0]),
        (["5", "4", "3", "2", "1", "0"], np.array([0, 5, 2]), [5, 0, 3]),
        (["-1", "0", "+1"], np.array([-1.0, -0.0, 1]), [0, 1, 2]),
        (["01", "02", "1e3"], [2, 1, 1000], [1, 0, 2]),
        (["01", "1"], ["1", "01"], [1, 0]),
        (["1", "2", "3+"], [1, "3+", "2"], [0, 2, 1]),
        (["0.3", "0.1"], np.float32([0.1, 0.3]), [1, 0]),
        (["0.3", "0.1"], pd.array([0.1, None], "Float32"), [1, -1]),
        (["0.3", "0.1"], [0.1 + 0.2], [0]),
        ([str(2**60), str(2**60 + 1)], pd.array([2**60 + 1, None], "Int64"), [1, -1]),
        (["TRUE", "FALSE"], np.array([True, False]), [0, 1]),
        (["T", "F"], pd.array([True, None, False], "boolean"), [0, -1, 1]),
        (["n", "y"], [True, "No", " yes "], [1, 0, 1]),
        (["NO", "MILD", "SEVERE"], [False, 2], [0, 2]),
        (["no", "yes"], [0, 1.0], [0, 1]),
        (["(0, 5]", "(5, 10]"], pd.cut([7, 1, 99], [0.0, 5.0, 10.0]), [1, 0, -1]),
        (["[0;1.5[", "[1.5;3]"], [pd.Interval(0, 1.5, "left"), "[1.5, 3]"], [0, 1]),
        (["low", "high"], [1, "low", "", pd.NA, pd.NaT, np.ma.masked], [1, 0, -1, -1, -1, -1]),
        (["low", "high"], np.array([b"high", b"low"]), [1, 0]),
        (["low", "high"], np.ma.array(["high", "?"], mask=[0, 1]), [1, -1]),
        (["2021-01-01", "2020-01-01"], np.array(["2020-01-01", "NaT"], "M8[D]"), [1, -1]),
        (["3", "2", "1"], pd.Categorical([1, None, 3]), [2, -1, 0]),
        (["", "a"], ["", None], [0, -1]),
        (["2", "1"], pd.Index([1, 2]), [1, 0]),
        (3, np.ma.array([2, 1, 99], mask=[0, 1, 1]), [2, -1, -1]),
        (2, [True, "0", 1.0], [1, 0, 1]),
    ],
)
def test_a_cell_matches_the_name_that_means_the_same(states, column, indices):
    assert observed(one_variable(states).condition_rows({"x": column})) == indices


@pytest.mark.parametrize(
    ("states", "cell"),
    [
        (["1", "2", "3"], 0),
        (["10", "20"], 1.0),
        (["01", "1"], 1),
        (["1_2", "7"], 12),
        (["yes", "no"], 1),
        (["yes", "true"], True),
        (["M", "F"], False),
        (["0", "1"], True),
        (["low", "high"], True),
        (["low", "high"], "1"),
        (["(0, 5]", "(5, 10]"], 1),
        (["(0, 5]", "(5, 10]"], pd.Interval(0, 5, "left")),
        (["<5", "5-12", "12+"], 1),
        (3, True),
    ],
)
def test_a_cell_that_matches_no_one_state_is_refused(states, cell):
    with pytest.raises(fg.FactorGraphError, match="row 1: variable 'x'"):
        one_variable(states).condition_rows({"x": [None, cell]})


@pytest.mark.parametrize(
    ("states", "value", "index"),
    [
        (["yes", "no"], 1, 1),
        (["yes", "no"], True, 0),
        (["T", "F"], np.False_, 1),
        (["0", "1", "5"], 1, 1),
        (["0", "1", "5"], np.int64(5), 2),
        (["1.0", "2.0"], 1.0, 0),
        (["1.0", "2.0"], "1", 0),
        (["1", "2", "3"], {3}, 2),
        (["yes", "no"], np.array(1), 1),
        (2, True, 1),
    ],
)
def test_an_integer_in_evidence_is_an_index_unless_names_are_numbers(states, value, index):
    assert observed(one_variable(states).condition({"x": value})) == index


@pytest.mark.parametrize(
    ("states", "advice"),
    [(["1.0", "2.0"], "'1.0' for the state of that name, or '2.0'"), (["10", "20"], "'20' for")],
)
def test_an_integer_that_could_be_a_name_or_an_index_is_refused(states, advice):
    with pytest.raises(fg.FactorGraphError, match=f"ambiguous: give {advice}"):
        one_variable(states).condition({"x": 1})
    assert observed(one_variable(states).condition("x", states=1)) == 1


def test_evidence_from_a_file_is_ids_and_indices(tmp_path):
    g = fg.from_networkx(nx.empty_graph([1, 2]), states=[1, 2, 3])
    fg.write_evidence({1: 1}, tmp_path / "e.evid")
    assert observed(g.condition(fg.read_evidence(tmp_path / "e.evid")), ["1", "2"]) == [-1, 1]


def test_a_row_of_a_dataframe_is_read_as_its_table_is():
    g = fg.FactorGraph()
    g.add_variables(2, ["1", "2", "3"], names=["a", "b"])
    frame = pd.DataFrame({"b": [1, 2], "a": [None, 3]})
    assert observed(g.condition(frame.iloc[0]), ["a", "b"]) == [-1, 0]
    with pytest.raises(fg.FactorGraphError, match="condition_rows"):
        fg.marginals(g, evidence=frame)
    with pytest.raises(fg.FactorGraphError, match="evidence="):
        fg.marginals(g, {"a": "1"})


@pytest.mark.parametrize("library", ["records", "structured", "polars", "pyarrow"])
def test_any_librarys_table(library):
    g = fg.FactorGraph()
    g.add_variable("n", ["2", "1"])
    g.add_variable("word", ["b", "a"])
    columns = {"word": ["a", None, "b"], "n": [None, 1, 2]}
    if library == "records":
        table = [{"word": "a"}, {"n": 1}, {"n": 2, "word": "b"}]
    elif library == "structured":
        table = np.array([("a", np.nan), ("", 1), ("b", 2)], [("word", "U1"), ("n", float)])
    elif library == "polars":
        polars = pytest.importorskip(library)
        table = polars.DataFrame(columns, schema_overrides={"word": polars.Categorical})
    else:
        arrow = pytest.importorskip(library)
        table = arrow.table(columns | {"word": arrow.array(columns["word"]).dictionary_encode()})
    assert observed(g.condition_rows(table), ["n", "word"]) == [[-1, 1], [1, -1], [0, 0]]


def test_separate_series_are_matched_by_their_row_labels():
    g = fg.FactorGraph()
    g.add_variables(2, 3)
    first = pd.Series([0, 1, 2], index=list("abc"))
    assert observed(g.condition_rows({0: first, 1: first[::-1]}), [0, 1]) == [
        [0, 0],
        [1, 1],
        [2, 2],
    ]
    with pytest.raises(fg.FactorGraphError, match="different row labels"):
        g.condition_rows({0: first[1:], 1: first[:-1]})


def test_samples_come_back_from_a_csv_file():
    g = fg.FactorGraph()
    for states in (["TRUE", "FALSE"], ["3", "02", "1.5"], ["yes", "no"], ["None", "Mild"]):
        g.add_variable(states[0].lower(), states)
    g.add_variable(("tuple", 1), ["(0, 1]", "(1, 2]"])
    g.add_variable(None, 3)
    samples = fg.sample(g, 30, rng=0)
    text = pd.DataFrame(samples.to_dict()).to_csv(index=False)
    rows = g.condition_rows(pd.read_csv(io.StringIO(text), keep_default_na=False))
    assert observed(rows, range(6)) == samples.states.tolist()
    with pytest.warns(UserWarning, match="column 'none'.*keep_default_na=False") as caught:
        g.condition_rows(pd.read_csv(io.StringIO(text)))
    assert caught[0].filename == __file__


def test_assignments_are_scored_by_name():
    g = fg.FactorGraph()
    g.add_variables(2, ["2", "1"], names=["a", "b"])
    g.add_factor(["a", "b"], log_potentials=[[1, 2], [3, 4]])
    frame = pd.DataFrame({"b": [1, 2], "a": [2, 1]})
    assert g.log_score(frame).tolist() == g.log_score(frame.to_dict("list")).tolist() == [2, 3]
    assert g.log_score(frame.iloc[1]) == 3
    assert g.log_score(fg.most_probable(g).to_dict()) == 4
    assert g.log_score(pd.DataFrame([[0, 1]])).tolist() == [2]
    with pytest.raises(fg.FactorGraphError, match="'a' has none"):
        g.log_score(frame[["b"]])


def test_bulk_states_keep_masks_and_labels():
    g = fg.FactorGraph()
    x = g.add_variables(2, ["1", "0"], names=["a", "b"])
    for states in (
        np.ma.array([1, 0], mask=[0, 1], dtype="u1"),
        pd.array([1, None], "Int64"),
        pd.Series({"b": None, "a": 1}),
    ):
        assert observed(g.condition(x, states=states), x) == [1, -1]


def path_from_one():
    path = nx.path_graph([1, 2, 3])
    for node in path:
        path.nodes[node]["potentials"] = [node, 10 - node]
    nx.set_edge_attributes(path, fg.Potts(0), "factor")
    return fg.from_networkx(path)


@pytest.mark.parametrize(
    "use",
    [
        lambda g: fg.marginals(g)[1],
        lambda g: fg.most_probable(g)[[1, 2]],
        lambda g: fg.sample(g, 1)[np.int64(1)],
        lambda g: fg.joint(g, [1]),
        lambda g: g.condition({1: 0}),
        lambda g: g.condition([1], states=[0]),
        lambda g: g.condition_rows({0: [0], 1: [0]}),
        lambda g: g.state_names(1),
        lambda g: g.add_factor([1], potentials=[1, 1]),
        lambda g: g.add_factors([[1, 2], np.array([0])], fg.Parity()),
    ],
)
def test_an_integer_that_is_one_variables_name_and_anothers_id_is_refused(use):
    with pytest.raises(fg.FactorGraphError, match=r"1 is ambiguous: give '1' .* np.array\(1\)"):
        use(path_from_one())


@pytest.mark.parametrize("route", ["direct", "pickle", "m.npz", "m.fg"])
def test_integer_names_are_resolved_where_they_can_be(tmp_path, route):
    g = path_from_one()
    if route == "pickle":
        g = pickle.loads(pickle.dumps(g))
    elif route != "direct":
        fg.write(g, tmp_path / route)
        g = fg.read(tmp_path / route)
    result = fg.marginals(g)
    assert_allclose([result[v][0] for v in ("1", 3, np.array(1))], [0.1, 0.3, 0.2])
    assert_allclose(result[np.arange(3)][:, 0], [0.1, 0.2, 0.3])
    assert observed(g.condition_rows(pd.DataFrame({2: [1], 1: [0]})), range(3)) == [[0, 1, -1]]
    assert g.scope(g.add_factor(np.array([1, 2]), fg.Potts(1))) == (1, 2)
    assert g.scope(g.add_factors([np.array([1, 2]), ["1"]], fg.Parity())[0]) == (1, 2)
    with pytest.raises(fg.FactorGraphError, match="ambiguous"):
        result[2]


def test_ids_that_an_imported_graph_gave_out_are_accepted():
    g = path_from_one()
    assert_allclose(fg.marginals(g)[list(g.scope(1))][:, 0], [0.2])
    assert g.scope(g.add_factor(g.scope(4), fg.Potts(0))) == (1, 2)
    added = pickle.loads(pickle.dumps(g.add_variable(None, 5)))
    assert added == 3  # which is also the name of a node
    g.add_factor([added], potentials=[0, 0, 0, 0, 1])
    best = fg.most_probable(g)
    assert best[added] == best[g.names[3]] == 4
    assert g.log_score(best.to_dict()) == pytest.approx(best.log_score)
    samples = fg.sample(g, 3, rng=0)
    assert_allclose(g.log_score(pd.DataFrame(samples.to_dict())), g.log_score(samples.states))
    other = fg.from_networkx(nx.empty_graph(g.scope(4)), states=2)
    with pytest.raises(fg.FactorGraphError, match="ambiguous"):
        other.state_names(g.scope(4)[0])


def test_an_integer_node_has_its_name_even_where_that_is_its_id():
    g = fg.from_networkx(nx.empty_graph([3, 1, 2]), states=2)
    assert g.ids(["1", "2", "3", 1]).tolist() == [1, 2, 0, 1]
    assert fg.from_networkx(nx.empty_graph(["a", 1]), states=2).names == ["a", 1]


def test_a_bool_for_states_named_by_numbers_is_refused_with_a_way_out():
    with pytest.raises(fg.FactorGraphError, match=r"astype\(int\)"):
        one_variable(["0", "1"]).condition_rows({"x": [True, False]})


def test_ids_stay_ids_where_the_user_chose_the_names():
    g = fg.FactorGraph()
    ids = [g.add_variable(name, 2) for name in ("1", "2")]
    assert g.scope(g.add_factor(ids, fg.Potts(1))) == (0, 1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pgmpy_nodes_are_found_as_pgmpy_names_them():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork

    for kind, cause, effect in (
        (DiscreteBayesianNetwork, 1, 0),
        (DiscreteBayesianNetwork, 7, 2.5),
        (DynamicBayesianNetwork, ("rain", 0), ("rain", 1)),
    ):
        model = kind([(cause, effect)])
        given = TabularCPD(effect, 2, [[0.8, 0.3], [0.2, 0.7]], [cause], [2])
        model.add_cpds(TabularCPD(cause, 2, [[0.9], [0.1]]), given)
        g = fg.from_pgmpy(model)
        for key in (effect, next(node for node in model if node == effect)):
            assert_allclose(fg.marginals(g, evidence={cause: 1})[key], [0.3, 0.7])
        assert fg.to_pgmpy(g).check_model()


@pytest.mark.parametrize("dtype", ["u1", ">i4", "i8", "f4", "f8", "Int64", "category"])
def test_numeric_columns_mean_what_lists_mean(dtype):
    g, _ = chain(2, np.arange(1.0, 300**2 + 1).reshape(300, 300))
    states = [0, 3, 255, 3] + [299, 256] * (dtype != "u1") + [None] * (dtype[0] in "fIc")
    column = pd.Series(states, dtype=dtype) if dtype[0] in "Ic" else np.array(states, dtype)
    found, expected = (fg.log_partition(g.condition_rows({0: c})).log_z for c in (column, states))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("column", [[0, 1.5], [0, -1], [0, 9], [0, np.inf], [0, 1], [True, False]])
def test_bad_or_ambiguous_numbers_in_a_column_are_refused(column):
    g = fg.FactorGraph()
    g.add_variable("a", ["true", "false", "1"] if column[1] == 1 else 3)
    with pytest.raises(fg.FactorGraphError, match=r"row \d: variable 'a'"):
        g.condition_rows({"a": np.array(column)})


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_gap_in_evidence_is_not_the_state_with_its_text(gap):
    g = fg.FactorGraph()
    g.add_variable("cover", ["None", "nan", "<NA>"])
    g.add_factor(["cover"], potentials=[0.2, 0.3, 0.5])
    for call in (g.condition, g.intervene, g.log_score):
        with pytest.raises(fg.FactorGraphError, match="leave it out"):
            call({"cover": gap})
