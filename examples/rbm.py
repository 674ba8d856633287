"""Trains a restricted Boltzmann machine on handwritten digits, through belief propagation.

Each step hides a random half of the pixels, infers them from the rest by a few sweeps of BP, and
lowers the error of that answer. This needs neither log Z nor samples.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits

import fgraph as fg
from fgraph.interop.torch import marginals

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--hidden", type=int, default=24, help="the number of hidden units")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

rng = np.random.default_rng(0)
images = rng.permutation(load_digits().data >= 8).astype(int)
train, test = images[:1500], images[1500:]

g = fg.FactorGraph()
pixels, hidden = g.add_variables(64, states=2), g.add_variables(args.hidden, states=2)
unaries = g.add_unaries(np.append(pixels, hidden), energies=[0, 0])
scopes = np.stack(np.meshgrid(pixels, hidden), axis=-1).reshape(-1, 2)
pairs = g.add_factors(scopes, energies=np.zeros((2, 2)))

ink = (train.sum(axis=0) + 1) / (len(train) + 2)  # each pixel's chance, taken alone
biases, weights = (
    torch.tensor(start, dtype=torch.float32, device=args.device, requires_grad=True)
    for start in (
        np.append(np.log(ink / (1 - ink)) / 2, 0 * hidden),
        rng.normal(0, 0.05, len(pairs)),
    )
)
spin = torch.tensor([-1.0, 1.0], device=args.device)


def loss_on(batch, is_seen):
    """Minus the log-probability of the true state of each unseen pixel, on average."""
    given = g.condition_rows(dict(enumerate(np.where(is_seen, batch, np.nan).T)))
    tables = [(unaries, biases[:, None] * spin), (pairs, weights[:, None, None] * spin.outer(spin))]
    logs = marginals(given, tables, sweeps=4, damping=0).log(pixels)
    rows, columns = np.nonzero(~is_seen)
    return -logs[rows, columns, batch[rows, columns]].mean()


optimiser = torch.optim.Adam([biases, weights], lr=0.02)
for _ in range(args.steps):
    batch = rng.choice(train, 32)
    optimiser.zero_grad()
    loss_on(batch, rng.random(batch.shape) < 0.5).backward()
    optimiser.step()

is_seen = rng.random(test.shape) < 0.5
alone = -np.log(np.where(test, ink, 1 - ink))[~is_seen].mean()
with torch.no_grad():
    learnt = loss_on(test, is_seen).item()
print(f"nats for each unseen pixel of new digits: {alone:.3f} taken alone, {learnt:.3f} by the RBM")
