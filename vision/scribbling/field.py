"""A Potts model over one image's patches, in which those without a stroke are latent."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import fgraph as fg
from vision._types import Array
from vision.patches import Patches
from vision.patches.boundaries import edge_energies
from vision.patches.planes import blurred, brightness_and_colour
from vision.picture import Picture
from vision.structure.graphs import across

SPREAD_WEIGHT, TEXTURE_WEIGHT = 3, 5  # beside colour's 1
BRIGHTNESS_WEIGHT, RGB_BRIGHTNESS_WEIGHT = 0.6, 0.3  # in photographs, much of it is shading
LEAST_CONTRAST = 0.1  # below this, rounding errors would pass for edges
FLAT_STEP = 0.01  # what a path pays between equal patches
PATH_WEIGHT, PATH_FLOOR = 1.5, 0.5
LIKENESS_WEIGHT, LIKENESS_FLOOR = 0.85, 0.2
SOLVER = fg.BP(tol=0, max_iter=10)


class Field:
    """A class's energy at a patch grows with the log of two distances to that class's strokes.

    One is between descriptors, which reaches objects that no stroke touches. The other is along
    the cheapest path, a step costing the cube of the change in descriptor, so that one edge costs
    more than much shading. Both are in units of the mean change between neighbours.
    """

    def __init__(self, picture: Picture, patches: Patches) -> None:
        self._edges, lengths = patches.adjacency.edges, patches.adjacency.lengths
        features = _with_surroundings(_appearance(picture, patches), self._edges, lengths)
        changes = np.linalg.norm(across(features, self._edges), axis=1)
        unit = max(changes.sum() / max(len(changes), 1), LEAST_CONTRAST)
        self._features, changes = (features - features.mean(axis=0)) / unit, changes / unit
        self._norms = np.square(self._features).sum(axis=1)
        self._steps = _symmetric(self._edges, FLAT_STEP + changes**3, patches.count)
        self._weights = lengths / patches.areas.mean() ** 0.5 * np.exp(-(changes**2) / 2)

    def marginals(self, is_marked: Array) -> Array:
        """Shaped (patches, classes), like `is_marked`, in which every class marks some patch."""
        energies = np.column_stack([self._energy(np.flatnonzero(own)) for own in is_marked.T])
        graph = fg.FactorGraph()
        x = graph.add_variables(*is_marked.shape)
        graph.add_unaries(x, energies=energies)
        graph.add_factors(self._edges, fg.Potts(self._weights))
        given = graph.condition(x, allowed=is_marked | ~is_marked.any(axis=1, keepdims=True))
        return np.array(fg.marginals(given, solver=SOLVER)[x], np.float32)

    def _energy(self, marked: Array) -> Array:
        paths = dijkstra(self._steps, indices=marked, min_only=True)
        products = self._features[marked] @ self._features.T
        nearest = self._norms + (self._norms[marked, None] - 2 * products).min(axis=0)
        energy: Array = PATH_WEIGHT * np.log(PATH_FLOOR + paths)
        energy += LIKENESS_WEIGHT * np.log(LIKENESS_FLOOR + nearest)
        return energy


def _appearance(picture: Picture, patches: Patches) -> Array:
    """Each channel's mean and spread, and the texture of brightness at two scales."""
    brightness, colour = brightness_and_colour(picture.colours, patches.labels.size)
    channels = np.dstack([*brightness, *colour])
    means = patches.mean(channels).astype(float)
    spreads = np.sqrt(np.maximum(patches.mean(np.square(channels)) - means**2, 0))
    means[:, 0] *= RGB_BRIGHTNESS_WEIGHT if picture.pixels.shape[2] == 3 else BRIGHTNESS_WEIGHT
    planes = brightness[0], 2 * blurred(brightness[0], 2)
    textures = [patches.mean(blurred(e, 2)) for plane in planes for e in edge_energies(plane)]
    spread_weight = SPREAD_WEIGHT * min(3 / len(means.T), 1) ** 0.5
    parts = means, spread_weight * np.log1p(spreads), TEXTURE_WEIGHT * np.hstack(textures)
    return np.hstack(parts)


def _with_surroundings(features: Array, edges: Array, lengths: Array) -> Array:
    """Adds the features' mean at the end of a random walk of two steps."""
    borders = _symmetric(edges, lengths, len(features))
    totals = np.maximum(borders.sum(axis=1), 1)[:, None]
    return np.hstack([features, borders @ (borders @ features / totals) / totals])


def _symmetric(edges: Array, values: Array, count: int) -> csr_array:
    upper = csr_array((values, tuple(edges.T)), (count, count), float)
    return upper + upper.T
