"""Ways to label joined and described patches."""

from vision.models.base import Model, Scene
from vision.models.mixing import split_and_merge
from vision.models.patch_crf import PatchCRF
from vision.models.pyramid_crf import PyramidCRF
from vision.models.smoothing import SmoothedPatches
from vision.models.split_merge import SplitMerge
from vision.models.stacking import StackedCRF

__all__ = [
    "Model",
    "PatchCRF",
    "PyramidCRF",
    "Scene",
    "SmoothedPatches",
    "SplitMerge",
    "StackedCRF",
    "split_and_merge",
]
