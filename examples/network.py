"""Learns a Bayesian network from records with gaps, and asks what to measure and what to change."""

import numpy as np
import pandas as pd

import fgraph as fg
from fgraph.learn import fit_network

# Invented machines. Old ones are serviced more often, which hides the good that a service does.
rng = np.random.default_rng(0)
old = rng.random(20_000) < 0.5
serviced = rng.random(old.shape) < np.where(old, 0.9, 0.1)
worn = rng.random(old.shape) < 0.25 + 0.5 * old - 0.2 * serviced
noisy = rng.random(old.shape) < np.where(worn, 0.9, 0.1)
hot = rng.random(old.shape) < np.where(worn, 0.6, 0.3)
records = pd.DataFrame({"old": old, "serviced": serviced, "worn": worn, "noisy": noisy, "hot": hot})
records = records.mask(rng.random(records.shape) < 0.2)

arcs = [("old", "serviced"), ("old", "worn"), ("serviced", "worn")]
g = fit_network([*arcs, ("worn", "noisy"), ("worn", "hot")], records)

seen = [fg.marginals(g.condition({"serviced": x}))["worn"][1] for x in (False, True)]
done = [fg.marginals(g.intervene({"serviced": x}))["worn"][1] for x in (False, True)]
print(f"wear is {seen[1] - seen[0]:+.2f} likelier among serviced machines")
print(f"a service changes its probability by {done[1] - done[0]:+.2f}")

nats = pd.Series(fg.mutual_information(g, "worn")).drop("worn")
print(f"the most telling check is {nats.idxmax()!r}, with {nats.max():.2f} nats")

unsure = g.condition("noisy", likelihoods={True: 0.7, False: 0.3})
print(f"if it may sound noisy, it is worn with probability {fg.marginals(unsure)['worn'][1]:.2f}")
