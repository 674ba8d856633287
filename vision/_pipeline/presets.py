"""Named choices of parts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vision.descriptors import (
    Backbone,
    ColourAndArea,
    Descriptor,
    FisherVectors,
    Hue,
    LatentTopics,
    LocalContrasts,
    Position,
    RegionShapes,
    Textons,
    TextureMixture,
    WindowedWords,
)
from vision.models import (
    Model,
    NeuralCRF,
    PatchCRF,
    PixelCRF,
    PyramidCRF,
    SmoothedPatches,
    SplitMerge,
)
from vision.part import check_choice
from vision.patches import SLIC, Patcher
from vision.resolution import AdaptiveSLIC
from vision.structure import AppearanceTree, FullGraph, NoLinks, Pyramid, Structure


class Preset(NamedTuple):
    patches: Patcher
    descriptors: Sequence[Descriptor]
    structure: Structure
    model: Model
    most_pixels: int = 150_000


def preset(name: str) -> Preset:
    """Fresh, unfitted parts."""
    check_choice("preset", name, PRESET_NAMES)
    return _PRESETS[name]()


def _neural(*descriptors: Descriptor) -> Preset:
    described = [*descriptors, LocalContrasts(), RegionShapes(), Position()]
    return Preset(AdaptiveSLIC(), described, FullGraph(contrast=True), NeuralCRF())


def _thesis(structure: Structure, *context: Descriptor, weak: bool = False) -> Preset:
    descriptors = [Textons(), Hue(), Position(), *context]
    return Preset(SLIC(), descriptors, structure, PatchCRF(weak_neighbours=weak))


def _pyramid(model: Model) -> Preset:
    descriptors = [TextureMixture(80), Hue(), ColourAndArea(), Position()]
    return Preset(SLIC(), descriptors, Pyramid(), model)


_PRESETS: dict[str, Callable[[], Preset]] = {
    "default": lambda: _neural(
        FisherVectors("details", 48, 16, 64),
        FisherVectors("textures", 32, 24, 96),
        FisherVectors("gradients", 48, 48, 96),
        FisherVectors("shapes", 48, 64, 128),
        FisherVectors("colour gradients", 64, 64, 160),
    )._replace(model=PixelCRF()),
    "deep": lambda: _neural(Backbone()),
    "independent": lambda: _thesis(NoLinks()),
    "acmst": lambda: _thesis(AppearanceTree()),
    "weak": lambda: _thesis(AppearanceTree(), weak=True),
    "wwh": lambda: _thesis(AppearanceTree(), WindowedWords(scales=(6, 12))),
    "ltd": lambda: _thesis(AppearanceTree(), LatentTopics(scales=(24,))),
    "pyramid": lambda: _pyramid(SplitMerge(SmoothedPatches(depth=8, l2=10.0))),
    "pyramid-crf": lambda: _pyramid(PyramidCRF()),
}
PRESET_NAMES = tuple(_PRESETS)
