"""Soft evidence, interventions, information, filtering and pictures, against enumeration."""

import copy
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import fgraph as fg
from tests.support.networks import joint_table, random_dynamic, random_network


def check_marginals(result, joint):
    for v, found in enumerate(result.to_dict().values()):
        np.testing.assert_allclose(found, np.einsum(joint, range(joint.ndim), [v]) / joint.sum())
    assert result.log_z == pytest.approx(np.log(joint.sum()))


def lawn():
    g = fg.FactorGraph()
    g.add_variables(2, ["no", "yes"], ["rain", "wet"])
    g.add_factor(["rain"], potentials=[0.8, 0.2])
    g.add_factor(["rain", "wet"], potentials=[[0.9, 0.1], [0.2, 0.8]])
    return g


def test_soft_evidence_multiplies_the_joint_in_each_row():
    g = random_network(0)[0]
    joint, rows = joint_table(g), np.random.default_rng(0).random((2, 6, 3))
    for likelihoods, log_z in zip(
        rows, fg.log_partition(g.condition(g.names, likelihoods=rows)).log_z, strict=True
    ):
        parts = [x for v, k in enumerate(g.n_states) for x in (likelihoods[v, :k], [v])]
        weighted = np.einsum(joint, range(6), *parts, range(6))
        check_marginals(fg.marginals(g.condition(g.names, likelihoods=likelihoods)), weighted)
        assert log_z == pytest.approx(np.log(weighted.sum()))
    assert g.n_factors == 6


def test_soft_evidence_by_name():
    g, by_name = lawn(), {"yes": 0.9, "no": 0.3}
    for given in (
        g.condition("wet", likelihoods=[0.3, 0.9]),
        g.condition("wet", likelihoods=pd.Series(by_name)),
        g.condition(likelihoods={"wet": by_name}),
        g.condition({"rain": {"no", "yes"}}, likelihoods={"wet": [0.3, 0.9]}),
    ):
        check_marginals(fg.marginals(given), joint_table(g) * [0.3, 0.9])
    rows = g.condition("wet", likelihoods=pd.DataFrame([by_name] * 2))
    np.testing.assert_allclose(fg.marginals(rows)["rain"], [fg.marginals(given)["rain"]] * 2)
    for bad in ([1, -1], [1, np.nan], [1, 1, 1], {"yes": 1}):
        with pytest.raises(fg.FactorGraphError, match="likelihood"):
            g.condition("wet", likelihoods=bad)


@pytest.mark.parametrize("seed", range(3))
def test_an_intervention_replaces_only_the_variables_own_table(seed):
    g, axes = random_network(seed)
    for f, axis in enumerate(axes):
        v, table = g.scope(f)[axis], np.zeros(g.log_table(f).shape)
        np.moveaxis(table, axis, 0)[-1] = 1
        done = g.intervene({g.names[v]: g.n_states[v] - 1})
        check_marginals(fg.marginals(done), joint_table(g.with_values(f, potentials=table)))
        assert done.scope(f) == (v,)


def test_an_intervention_keeps_evidence_and_needs_a_network():
    soft = lawn().condition("rain", likelihoods=[1, 4]).intervene({"wet": "yes"})
    np.testing.assert_allclose(fg.marginals(soft)["rain"], [0.5, 0.5])
    rows = lawn().condition_rows({"rain": ["no", None]}).intervene({"wet": "yes"})
    np.testing.assert_allclose(fg.marginals(rows)["rain"], [[1, 0], [0.8, 0.2]])
    with pytest.raises(fg.FactorGraphError, match="not a Bayesian network"):
        lawn().with_values(1, potentials=[[2, 1], [1, 2]]).intervene({"wet": "yes"})


@pytest.mark.parametrize("seed", range(3))
def test_mutual_information(seed):
    g = random_network(seed)[0]
    target, seen = np.argsort(g.n_states)[[-1, -2]].tolist()
    state = int(fg.marginals(g)[seen].argmax())
    joint = joint_table(g).take([state], seen)
    found = fg.mutual_information(g, target, evidence={seen: state})
    for v in range(6):
        pair = np.einsum(joint / joint.sum(), range(6), sorted({v, target}))
        pair = np.diag(pair) if v == target else pair
        apart = np.outer(pair.sum(1), pair.sum(0))[pair > 0]
        nats = pair[pair > 0] @ np.log(pair[pair > 0] / apart)
        assert found[v] == found.to_dict()[g.names[v]] == pytest.approx(nats, abs=1e-12)
    rows = fg.mutual_information(g.condition_rows({seen: [None, state]}), target)
    np.testing.assert_allclose(
        rows.nats, [fg.mutual_information(g, target).nats, found.nats], atol=1e-12
    )
    assert found.exact and pd.Series(found).index.tolist() == g.names


def test_mutual_information_by_a_solver_without_log_z():
    g = fg.FactorGraph()
    g.add_factor(g.add_variables(2, 2), potentials=[[0.4, 0.1], [0.1, 0.4]])
    found = fg.mutual_information(g, 0, solver=fg.Gibbs())
    np.testing.assert_allclose(found.nats, fg.mutual_information(g, 0).nats, atol=0.03)


def test_a_filter_agrees_with_the_unrolled_graph():
    g = random_dynamic(1)
    stream, seen = fg.Filter(g), [{"y": 1}, {}, {"y": 0, "a": 1}, {"y": 1}]
    for t, evidence in enumerate(seen):
        now = stream.step(evidence)
        whole = fg.marginals(fg.unroll(g, seen[: t + 1]))
        assert list(now.to_dict()) == list("aby")
        for name, found in now.to_dict().items():
            np.testing.assert_allclose(found, whole[name, t])
        assert stream.log_likelihood == pytest.approx(whole.log_z)
    soft = copy.copy(stream).step(likelihoods={"y": [0, 0.5]})
    np.testing.assert_allclose(soft["b"], stream.step({"y": 1})["b"])
    assert stream.n_steps == 5


def test_a_filter_revives_an_underflowed_state_and_survives_a_contradiction():
    g = fg.FactorGraph()
    x = g.add_variables(2, 2, [("x", 0), ("x", 1)])
    g.add_factor(x, potentials=np.eye(2))
    stream = fg.Filter(g)
    for likelihoods in [[1, 1e-200]] * 4 + [[1e-200, 1]] * 4:
        now = stream.step(likelihoods={"x": likelihoods})
    np.testing.assert_allclose(now["x"], [0.5, 0.5])
    stream.step({"x": 0})
    with pytest.raises(fg.ZeroProbabilityError):
        stream.step({"x": 1})
    assert stream.step()["x"].tolist() == [1, 0]
    with pytest.raises(fg.FactorGraphError, match=r"\(name, 0\)"):
        fg.Filter(lawn())


def test_the_picture_shows_posteriors_and_keeps_names_as_text():
    g = lawn()
    g.add_variable("<b>&\x01", 20)
    g.add_factor([2], potentials=np.full(20, 0.05))
    result = fg.marginals(g, evidence={"wet": "yes"})
    assert result._repr_html_().startswith(result._repr_svg_())
    texts = list(ElementTree.fromstring(result._repr_svg_()).itertext())
    assert texts[:5] == ["rain", "no", "33.3%", "yes", "66.7%"]
    assert "<b>& " in texts and texts[-2:] == ["13 others", "65.0%"]
    assert "<svg" in g._repr_html_()
    g.add_factor(["rain", "wet"], fg.Potts(1))
    assert "<svg" not in fg.marginals(g)._repr_html_()
