"""Ways to describe a patch by numbers."""

from vision import _extra  # noqa: F401
from vision.descriptors.backbone import Backbone
from vision.descriptors.base import Descriptor, Reach
from vision.descriptors.fisher import FisherVectors
from vision.descriptors.hue import Hue
from vision.descriptors.local import LocalContrasts
from vision.descriptors.maps import FeatureMap, PooledMap
from vision.descriptors.mixture import TextureMixture
from vision.descriptors.regions import RegionShapes
from vision.descriptors.sift import Sift
from vision.descriptors.simple import ColourAndArea, Position
from vision.descriptors.textons import Textons
from vision.descriptors.words import LatentTopics, WindowedWords

__all__ = [
    "Backbone",
    "ColourAndArea",
    "Descriptor",
    "FeatureMap",
    "FisherVectors",
    "Hue",
    "LatentTopics",
    "LocalContrasts",
    "PooledMap",
    "Position",
    "Reach",
    "RegionShapes",
    "Sift",
    "Textons",
    "TextureMixture",
    "WindowedWords",
]
