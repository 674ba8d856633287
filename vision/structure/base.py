"""How an image's patches are joined, and the part that joins them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vision._types import Array
from vision.part import Part
from vision.patches import Patches
from vision.patches.base import matched
from vision.picture import Picture
from vision.structure.hierarchy import Hierarchy


def _no_edges() -> Array:
    return np.empty((0, 2), np.int32)


@dataclass(frozen=True, eq=False)
class Links:
    """`edges` join patches in the model. `weak` are neighbours that it does not join."""

    edges: Array = field(default_factory=_no_edges)  # int32 shaped (n, 2)
    weak: Array = field(default_factory=_no_edges)
    edge_features: Array | None = None  # float32, a row per edge
    hierarchy: Hierarchy | None = None


class Structure(Part, ABC):
    """Chooses which patches depend on each other."""

    def __call__(self, image: Any, patches: Patches) -> Links:
        return self.link(*matched(image, patches))

    @abstractmethod
    def link(self, picture: Picture, patches: Patches) -> Links: ...
