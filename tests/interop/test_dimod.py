"""The sampler for dimod's models."""

import unittest

import pytest

import fgraph as fg
from fgraph.solvers.local import local_search

dimod = pytest.importorskip("dimod")

from fgraph.interop.dimod import Sampler  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")


@dimod.testing.load_sampler_bqm_tests(Sampler)
class TestByDimodsOwnTests(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(Sampler())


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("options", [{}, {"seed": 3, "num_reads": 2}, {"time_limit": 0.2}])
def test_it_finds_the_lowest_energy(vartype, options):
    labels = [7, "a", (1, 2), 0, 3, "3", frozenset([1]), 11, 2, -1]
    bqm = dimod.generators.uniform(len(labels), vartype, low=-1, high=1, seed=1)
    bqm.relabel_variables(dict(enumerate(labels)))
    bqm.offset = 5
    lowest = dimod.ExactSolver().sample(bqm).first
    found = Sampler().sample(bqm, **options)
    assert len(found) == options.get("num_reads", 1) and found.first.sample == lowest.sample
    assert found.info["lower_bound"] <= found.first.energy + 1e-9
    assert found.info["optimal"] == ("seed" not in options)
    if found.info["optimal"]:
        assert found.info["lower_bound"] == pytest.approx(lowest.energy)


def test_further_reads_share_one_budget(monkeypatch):
    budgets = []
    monkeypatch.setattr(local_search, "improve", lambda e, *_: budgets.append(e.budget.total))
    found = Sampler().sample(dimod.generators.ran_r(1, 8, seed=0), num_reads=50, seed=0)
    assert len(found) == 50 and 0 < sum(budgets[1:]) <= budgets[0]


def test_reads_stop_when_time_runs_out():
    with pytest.warns(fg.ConvergenceWarning, match="after 1 of the 1000 reads"):
        assert len(Sampler().sample_ising({0: 1}, {}, num_reads=1000, time_limit=0)) == 1


def test_it_works_inside_a_composite():
    found = dimod.TruncateComposite(Sampler(), 1).sample_ising({0: 1}, {(0, 1): 1}, num_reads=3)
    assert len(found) == 1 and found.first.sample == {0: -1, 1: 1}


@pytest.mark.parametrize("name", ["num_reads", "seed", "time_limit", "threads"])
def test_bad_options_are_refused(name):
    with pytest.raises(fg.FactorGraphError, match=name):
        Sampler().sample_ising({0: 1}, {}, **{name: -1})


def test_unknown_options_get_dimods_warning():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        Sampler().sample_ising({0: 1}, {}, num_sweeps=10)
