"""Images, masks, legends, scribbles and tags, read as people have them."""

from vision import _extra  # noqa: F401
from vision._image_files.reading import pixel_size, read_array, read_image
from vision.datasets.dataset import Images, Masks, as_volume, load_dataset
from vision.datasets.finding import find_images
from vision.datasets.legend import Legend
from vision.datasets.scribbles import decode_scribbles, read_scribbles, read_strokes
from vision.datasets.tags import read_tags

__all__ = [
    "Images",
    "Legend",
    "Masks",
    "as_volume",
    "decode_scribbles",
    "find_images",
    "load_dataset",
    "pixel_size",
    "read_array",
    "read_image",
    "read_scribbles",
    "read_strokes",
    "read_tags",
]
