"""The legends of well-known data sets."""

from vision.datasets.values import BLACK, VOC_VOID, Entry, voc_colour

# MSRC's colours are those of PASCAL VOC's palette at these indices.
_MSRC = {
    "building": 1, "grass": 2, "tree": 3, "cow": 4, "horse": 5, "sheep": 6, "sky": 7,
    "mountain": 8, "aeroplane": 9, "water": 10, "face": 11, "car": 12, "bicycle": 13,
    "flower": 14, "sign": 15, "bird": 16, "book": 17, "chair": 18, "road": 21, "cat": 22,
    "dog": 23, "body": 24, "boat": 25,
}  # fmt: skip
_MSRC9 = ("building", "grass", "tree", "cow", "sky", "aeroplane", "face", "car", "bicycle")
_VOC = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip


def _msrc(names: list[str]) -> list[Entry]:
    void = (BLACK, *(voc_colour(index) for name, index in _MSRC.items() if name not in names))
    return [*(Entry(name, (voc_colour(_MSRC[name]),)) for name in names), Entry(None, void)]


BUILT_IN = {
    "msrc9": _msrc(list(_MSRC9)),
    "msrc21": _msrc([name for name in _MSRC if name not in ("horse", "mountain")]),
    "voc": [
        *(Entry(name, (index, voc_colour(index))) for index, name in enumerate(_VOC)),
        Entry(None, (255, VOC_VOID)),
    ],
}
