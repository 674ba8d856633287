"""COCO and labelme files as masks. Their classes go by name, since each export numbers its own."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import fgraph as fg
from fgraph.io.files import read_text
from vision._image_files.rasters import Header
from vision.datasets.finding import Catalogue, choose, find_files, find_images
from vision.datasets.legend import Legend, require_classes
from vision.datasets.masks import Mask, Tally, as_mask
from vision.datasets.pairing import paired
from vision.datasets.shapes import Drawn, coco_objects, labelme_objects
from vision.datasets.specs import parse_ignore
from vision.datasets.values import Value, entry_of
from vision.errors import VisionError

BACKGROUND, VOID = "background", "void"
_READ = "export COCO JSON, labelme JSON or PNG masks instead"
_BY_KEY = {
    "segments_info": "COCO panoptic JSON", "_via_img_metadata": "VGG Image Annotator JSON",
    "regions": "VGG Image Annotator JSON", "features": "GeoJSON", "geometry": "GeoJSON",
    "imgHeight": "Cityscapes JSON", "objects": "Supervisely JSON", "result": "Label Studio JSON",
}  # fmt: skip
_BY_ENDING = {
    ".xml": "XML, as from CVAT or PASCAL VOC", ".geojson": "GeoJSON", ".shp": "a shapefile",
    ".roi": "an ImageJ ROI", ".zip": "a ZIP archive, such as ImageJ's ROI set", ".nii": "NIfTI",
    ".nii.gz": "NIfTI", ".nrrd": "NRRD", ".mat": "a MATLAB file", ".h5": "HDF5",
    ".ndjson": "Labelbox JSON", ".txt": "text, as from YOLO", ".csv": "a table",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Annotation:
    """Of one image. `numbers` are those of all the classes in its data set."""

    path: Path
    shape: tuple[int, ...] | None
    objects: list[Any]
    draw: Callable[..., Iterator[Drawn]]
    numbers: dict[str, int]

    def on(self, image: Path, header: Header) -> Mask:
        """The size is checked first, since the file could state any."""
        if header.n_slices > 1:
            raise VisionError(f"{self.path}: annotates one picture, but {image} is a stack")
        if self.shape and self.shape not in (header.shape, header.stored):
            raise VisionError(
                f"{self.path}: was drawn on {self.shape[1]}x{self.shape[0]} pixels, "
                f"but {image} is {header.shape[1]}x{header.shape[0]}"
            )
        return replace(self, shape=self.shape or header.shape)()

    def __call__(self) -> Mask:
        assert self.shape
        names = [BACKGROUND, *{own["name"]: 0 for own in self.objects}]
        canvas = np.zeros(self.shape, np.min_scalar_type(len(names)))
        with _blaming(self.path):
            for name, top, left, mask in self.draw(self.objects, *self.shape):
                box = canvas[top : top + len(mask), left : left + mask.shape[1]]
                box[mask[: len(box), : box.shape[1]]] = names.index(name)
        tally, *runs = as_mask(canvas, str(self.path))
        names = [names[index] for index in np.array(tally.values)]
        held: list[Value] = [self.numbers.get(name, -1) for name in names]
        own = tally._replace(values=held, read=self, names=names, numbers=self.numbers)
        return Mask(own, *runs)


def find_annotations(
    roots: Any, where: Any, subset: Any, needs_all: bool
) -> dict[Path, Annotation]:
    """By the JSON files in `where`, for those of the chosen images in `roots` that have any.

    With `needs_all`, a COCO file must list every image that `subset` names.
    """
    images = find_images(roots)
    files = {path: _parsed(path) for path in find_files(where, (".json",))}
    coco = {p: own for p, own in files.items() if _is_coco(own)}
    labelme = {path: own for path, own in files.items() if "shapes" in _keys(own, 0)}
    for path, own in ({} if coco or labelme else files).items():
        for key in sorted(_BY_KEY.keys() & _keys(own, 3)):
            raise fg.FormatError(f"{path}: is {_BY_KEY[key]}, which is not read; {_READ}")
    if coco and labelme:
        raise VisionError(f"{min(coco)} and {min(labelme)} are of two formats; name one as masks")
    if coco:
        return _of_coco(coco, images, subset, needs_all)
    if not labelme:
        return {}
    found = _of_labelme(labelme)
    owners, paths = paired(images, list(labelme), (roots, where), subset, needs_all=False)
    return {image: found[path] for image, path in zip(owners, paths, strict=True)}


def refuse_other_formats(masks: Any) -> None:
    """For masks among which there is neither an image nor a file that `find_annotations` reads."""
    for ending, name in ({".json": "neither COCO nor labelme JSON"} | _BY_ENDING).items():
        for path in find_files(masks, (ending,)):
            raise fg.FormatError(f"{path}: is {name}, which is not read as masks; {_READ}")


def legend_of_names(
    spec: Any, ignore: Any, tallies: list[Tally], left_out: Iterable[str] = ()
) -> tuple[Legend, list[Tally]]:
    """And the tallies in its values. The names in `left_out` are unlabelled."""
    numbers, (unwanted, values) = tallies[0].numbers or {}, parse_ignore(ignore)
    legend = Legend.of(numbers if spec is None else spec)
    by_name: dict[str, Value] = {
        plain_name(name): own[0] for name, own in zip(legend.names, legend.values, strict=True)
    }
    if legend.kind == "objects":
        by_name = {name: int(name != BACKGROUND) for name in numbers}
    own_names = [
        name for name in unwanted if name in legend.names or plain_name(name) not in numbers
    ]
    unwanted = list(map(plain_name, unwanted))
    own_names += [name for name in legend.names if plain_name(name) in unwanted]
    legend = Legend.of(legend, [*own_names, *values]) if own_names or values else legend
    by_name |= dict.fromkeys([VOID, *left_out, *unwanted], -1)
    if isinstance(spec, Legend):  # a model without a background was trained with that ignored
        by_name.setdefault(BACKGROUND, -1)
    for tally in tallies:
        for name in tally.names or ():
            if name not in by_name:
                raise VisionError(
                    f"{tally.name}: the class {name!r} is not in the legend; ignore it, or train "
                    "with a legend that has it"
                )
    if spec is None:
        require_classes(list(legend.names))
    return legend, [own._replace(values=[by_name[n] for n in own.names or ()]) for own in tallies]


def _of_coco(
    files: dict[Path, Any], images: list[Path], subset: Any, needs_all: bool
) -> dict[Path, Annotation]:
    chosen = dict.fromkeys(images if subset is None else choose(images, subset))
    catalogue, numbers = Catalogue(images), {BACKGROUND: 0}
    found: dict[Path, Annotation] = {}
    for path, data in files.items():
        with _blaming(path):
            names = {own["id"]: plain_name(own["name"]) for own in data["categories"]}
            objects: dict[Any, list[Any]] = {image["id"]: [] for image in data["images"]}
            if len(objects) < len(data["images"]):
                raise ValueError("two images have the same id")
            for own in data["annotations"]:
                objects[own["image_id"]].append(own | {"name": names[own["category_id"]]})
            if any(names[own["id"]] != plain_name(own["name"]) for own in data["categories"]):
                raise ValueError("two categories have the same id")
            used = {own["category_id"] for own in data["annotations"]}
            _number(numbers, {key: name for key, name in names.items() if key != 0 or key in used})
            for own in data["images"]:
                name = own["file_name"]
                if subset is not None and name not in catalogue:
                    continue
                if (image := catalogue.find(name, near=path.parent)) in found:
                    raise VisionError(f"{image} is also annotated in {found[image].path}")
                shape = int(own["height"]), int(own["width"])
                found[image] = Annotation(path, shape, objects[own["id"]], coco_objects, numbers)
    unlisted = [image for image in chosen if image not in found]
    if len(unlisted) == len(chosen) or (unlisted and needs_all and subset is not None):
        raise VisionError(f"{unlisted[0]}: is not among the images of {min(files)}")
    return {image: found[image] for image in chosen if image in found}


def _of_labelme(files: dict[Path, Any]) -> dict[Path, Annotation]:
    found, numbers = {}, {BACKGROUND: 0}
    for path, data in files.items():
        with _blaming(path):
            shapes = [own | {"name": plain_name(own["label"])} for own in data["shapes"]]
            sides = data.get("imageHeight"), data.get("imageWidth")
            shape = tuple(map(int, sides)) if all(sides) else None
            found[path] = Annotation(path, shape, shapes, labelme_objects, numbers)
    names = {own["name"] for annotation in found.values() for own in annotation.objects}
    _number(numbers, dict(enumerate(sorted(names - {BACKGROUND, VOID}), 1)))
    return found


def _number(numbers: dict[str, int], names: dict[Any, str]) -> None:
    """Adds the new names under their own ids, or after the others if a mask cannot have those."""
    new = {name: key for key, name in names.items() if name not in (*numbers, VOID)}
    are_free = all(key in range(2**16) and key not in numbers.values() for key in new.values())
    numbers |= new if are_free else {n: k for k, n in enumerate(new, max(numbers.values()) + 1)}


def plain_name(name: Any) -> str:
    """labelme's `_background_` and `__ignore__` mean what those words do."""
    own = entry_of(name).name
    return (
        VOID
        if own is None
        else BACKGROUND
        if own.strip("_ ").lower() == BACKGROUND
        else own.strip()
    )


def _parsed(path: Path) -> Any:
    text = read_text(path)
    with _blaming(path):
        data = json.loads(text)
    return data | {"imageData": None} if isinstance(data, dict) else data  # a copy of the image


def _is_coco(data: Any) -> bool:
    return {"images", "annotations"} <= _keys(data, 0) and "segments_info" not in _keys(data, 2)


def _keys(data: Any, depth: int) -> set[str]:
    """Of an object, and of the objects within `depth` of it. A list's first item stands for all."""
    if isinstance(data, list):
        return _keys(data[0], depth) if data and depth else set()
    if not isinstance(data, dict):
        return set()
    return set(data).union(*(_keys(own, depth - 1) for own in data.values() if depth))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except VisionError as error:
        raise VisionError(f"{path}: {error}") from None
    except json.JSONDecodeError as error:
        raise fg.FormatError(f"{path}: is not valid JSON: {error}") from None
    except KeyError as error:
        raise fg.FormatError(f"{path}: lacks the field or the id {error}") from None
    except Exception as error:  # any field may hold anything
        raise fg.FormatError(f"{path}: {error}") from None
