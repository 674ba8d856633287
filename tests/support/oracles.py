"""Slow, plain reference algorithms. They share no code with the engine."""

from dataclasses import dataclass, field

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import binom

import fgraph as fg


@dataclass
class Spec:
    """A model as plain lists, beside the graph that is built from the same numbers."""

    n_states: list = field(default_factory=list)
    factors: list = field(default_factory=list)  # (scope, log table)
    graph: fg.FactorGraph = field(default_factory=fg.FactorGraph)

    def variable(self, n_states):
        self.n_states.append(int(n_states))
        return self.graph.add_variable(None, n_states)

    def table(self, scope, logs):
        self.factors.append((tuple(scope), np.asarray(logs, float)))
        return self.graph.add_factor(scope, log_potentials=logs)

    def shared_table(self, scopes, logs):
        self.factors += [(tuple(scope), logs) for scope in scopes]
        return self.graph.add_factors(scopes, log_potentials=logs)

    def distance(self, scope, power, weight, cap):
        a, b = np.indices([self.n_states[v] for v in scope])
        cost = np.minimum(np.abs(a - b) ** power, cap)
        self.factors.append((tuple(scope), -np.where(cost > 0, weight, 0) * cost))
        kind = fg.TruncatedLinear if power == 1 else fg.TruncatedQuadratic
        potts = power == 1 and cap == 1
        return self.graph.add_factor(scope, fg.Potts(weight) if potts else kind(weight, cap))

    def given(self, evidence):
        masks = []
        for v, state in evidence.items():
            mask = np.full(self.n_states[v], -np.inf)
            mask[list(state) if isinstance(state, set) else state] = 0
            masks.append(((v,), mask))
        return Spec(self.n_states, self.factors + masks, self.graph.condition(evidence))

    def score(self, states):
        return sum(table[tuple(states[v] for v in scope)] for scope, table in self.factors)


def aligned(table, scope, variables):
    """`table` with an axis for each of `variables`, in their order."""
    padded = np.reshape(table, np.shape(table) + (1,) * (len(variables) - len(scope)))
    return np.moveaxis(padded, range(len(scope)), [list(variables).index(v) for v in scope])


def summed_to(p, variables, scope):
    return np.einsum(p, list(range(p.ndim)), [list(variables).index(v) for v in scope])


class Enumeration:
    def __init__(self, spec):
        self.variables = range(len(spec.n_states))
        self.logs = np.zeros(spec.n_states)
        for scope, table in spec.factors:
            self.logs = self.logs + aligned(table, scope, self.variables)
        self.best = self.logs.max()
        self.log_z = logsumexp(self.logs) if self.best > -np.inf else -np.inf

    def marginal(self, scope):
        return summed_to(np.exp(self.logs - self.log_z), self.variables, scope)


def assert_drawn_from(states, logs):
    """No assignment is far more or less frequent than it should be."""
    p = np.exp(logs - logs.max())
    p, counts = p / p.sum(), np.zeros(p.shape)
    np.add.at(counts, tuple(states.T), 1)
    assert (binom.cdf(counts, len(states), p) > 1e-8).all()
    assert (binom.sf(counts - 1, len(states), p) > 1e-8).all()


class PlainBP:
    """Textbook BP with every cavity summed afresh. Factors on the same variables are merged."""

    def __init__(self, spec, maximise=False):
        self.reduce = np.max if maximise else logsumexp
        self.priors = [np.zeros(k) for k in spec.n_states]
        self.constant, self.nodes = 0.0, {}
        for scope, table in spec.factors:
            key = tuple(sorted(scope))
            if len(scope) == 0:
                self.constant += table
            elif len(scope) == 1:
                self.priors[scope[0]] = self.priors[scope[0]] + table
            else:
                self.nodes[key] = self.nodes.get(key, 0) + aligned(table, scope, key)
        self.messages = {(f, v): np.zeros(spec.n_states[v]) for f in self.nodes for v in f}
        self.around = [[f for f in self.nodes if v in f] for v in range(len(spec.n_states))]

    def cavity(self, v, without=None):
        return self.priors[v] + sum(self.messages[f, v] for f in self.around[v] if f != without)

    def joint(self, f, without=None):
        return self.nodes[f] + sum(aligned(self.cavity(u, f), [u], f) for u in f if u != without)

    def sweep(self, damping=0.0):
        new = {}
        for f, v in self.messages:
            axes = tuple(axis for axis, u in enumerate(f) if u != v)
            with np.errstate(divide="ignore"):
                message = self.reduce(self.joint(f, v), axis=axes)
            if damping:
                message = (1 - damping) * message + damping * self.messages[f, v]
            new[f, v] = message - max(message.max(), -1e300)
        self.messages = new

    def run(self, sweeps, damping=0.0):
        for _ in range(sweeps):
            self.sweep(damping)
        return self

    def is_contradictory(self):
        beliefs = [*map(self.cavity, range(len(self.priors))), *map(self.joint, self.nodes)]
        return self.constant == -np.inf or any(b.max() == -np.inf for b in beliefs)

    def marginal(self, scope):
        key = tuple(sorted(scope))
        logs = self.cavity(key[0]) if len(key) == 1 else self.joint(key)
        return summed_to(np.exp(logs - logsumexp(logs)), key, scope)

    def bethe(self):
        def mean(p, logs):
            return np.sum(p[p > 0] * logs[p > 0])

        total = self.constant
        for f, table in self.nodes.items():
            p = self.marginal(f)
            total += mean(p, table) - mean(p, np.log(p + (p == 0)))
        for v, prior in enumerate(self.priors):
            p = self.marginal([v])
            total += mean(p, prior) + (len(self.around[v]) - 1) * mean(p, np.log(p + (p == 0)))
        return total


def assert_marginals_match(result, oracle, spec, atol):
    for v in range(len(spec.n_states)):
        assert_allclose(result[v], oracle.marginal([v]), atol=atol)
    for f in range(spec.graph.n_factors):
        if scope := spec.factors[f][0]:
            assert_allclose(result.factor(f), oracle.marginal(scope), atol=atol)
