"""Fits a hidden Markov model to games of different lengths, then follows a game as it goes on."""

import numpy as np

import fgraph as fg
from fgraph.learn import HMM

TRUE_TRANSITION = np.array([[0.95, 0.05], [0.10, 0.90]])  # a fair die and a loaded one
TRUE_EMISSION = np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])

casino = HMM.from_tables([0.5, 0.5], TRUE_TRANSITION, TRUE_EMISSION)
game = fg.unroll(casino.graph_, 150)
rolls = 1 + fg.sample(game, 200, rng=0)[[("symbol", t) for t in range(150)]]
games = [own[: 50 + i // 2] for i, own in enumerate(rolls)]

hmm = HMM(n_states=2, tol=1e-8).fit(games)
fair, loaded = order = hmm.emission_[:, hmm.symbols_.index("6")].argsort()
transition, emission = hmm.transition_[np.ix_(order, order)], hmm.emission_[order]
print("transition", transition.round(2), "emission", emission.round(2), sep="\n")

watch = fg.Filter(hmm.graph_)
for roll in "3146665612":
    print(f"after a {roll}, loaded: {watch.step({'symbol': roll})['state'][loaded]:.2f}")
