"""Ways to label joined and described patches."""

from vision import _extra  # noqa: F401
from vision.models.base import Model, Scene
from vision.models.categories import HiddenCategories
from vision.models.neural.neural_crf import NeuralCRF
from vision.models.neural.pixels import PixelModel
from vision.models.patch_crf import PatchCRF
from vision.models.pixelwise.pixel_crf import PixelCRF
from vision.models.pyramid.mixing import split_and_merge
from vision.models.pyramid.pyramid_crf import PyramidCRF
from vision.models.pyramid.smoothing import SmoothedPatches
from vision.models.pyramid.split_merge import SplitMerge
from vision.models.pyramid.stacking import StackedCRF

__all__ = [
    "HiddenCategories",
    "Model",
    "NeuralCRF",
    "PatchCRF",
    "PixelCRF",
    "PixelModel",
    "PyramidCRF",
    "Scene",
    "SmoothedPatches",
    "SplitMerge",
    "StackedCRF",
    "split_and_merge",
]
