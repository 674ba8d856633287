"""Trains a small network end to end with a grid CRF on top, to find regions in noisy images.

The network gives each pixel a score for each class. The CRF adds a learnt table between
neighbours, and the loss is on its marginals, so the gradient flows through the sweeps of BP.
"""

import argparse

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import fgraph as fg
from fgraph.interop.torch import MarginalsLayer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--size", type=int, default=32, help="the side of an image")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

CLASSES, BATCH = 3, 8
rng = np.random.default_rng(0)
torch.manual_seed(0)


def draw(count):
    """Smooth random regions, each with a colour of its own under heavy noise."""
    fields = rng.normal(size=(count, CLASSES, args.size, args.size))
    labels = gaussian_filter(fields, (0, 0, 5, 5)).argmax(axis=1)
    images = np.eye(CLASSES)[labels].transpose(0, 3, 1, 2) + rng.normal(0, 1.5, fields.shape)
    return torch.tensor(images).float().to(args.device), torch.tensor(labels).to(args.device)


class Segmenter(torch.nn.Module):
    def __init__(self, sweeps):
        super().__init__()
        self.network = torch.nn.Sequential(
            torch.nn.Conv2d(CLASSES, 8, 3, padding=1),
            torch.nn.ReLU(),
            torch.nn.Conv2d(8, CLASSES, 1),
        )
        self.table = torch.nn.Parameter(torch.eye(CLASSES))
        g = fg.FactorGraph()
        x = g.add_variables((args.size, args.size), states=CLASSES)
        unaries = g.add_unaries(x, energies=np.zeros(CLASSES))
        pairs = g.add_factors(fg.grid_edges(x), energies=np.zeros((CLASSES, CLASSES)))
        shapes = [(unaries, torch.zeros(BATCH, *x.shape, CLASSES)), (pairs, self.table)]
        self.crf = MarginalsLayer(g, shapes, x, sweeps=sweeps, damping=0, batch=True)

    def forward(self, images):
        """Log-probabilities, shaped (images, height, width, classes)."""
        return self.crf(self.network(images).movedim(1, -1), self.table)


images, labels = draw(32)
accuracies = {}
for name, sweeps in (("the network alone", 0), ("with the CRF", 6)):
    model = Segmenter(sweeps).to(args.device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(args.steps):
        batch, truth = draw(BATCH)
        optimiser.zero_grad()
        torch.nn.functional.nll_loss(model(batch).flatten(0, 2), truth.flatten()).backward()
        optimiser.step()
    with torch.no_grad():
        accuracies[name] = (model(images).argmax(-1) == labels).float().mean().item()
    print(f"{name}: {accuracies[name]:.1%} of the pixels of new images are right")
