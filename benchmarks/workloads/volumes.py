"""Joining the slices of volumes, and ranking images by their expected error."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Answer, data_folder
from benchmarks.workloads.images import command
from benchmarks.workloads.recordings import loaded, trained, workload


def membranes():
    images, masks = loaded("membranes")
    return (images[:5], masks[:5]), (images[20:], masks[20:])


def nuclei():
    import vision

    files = ([data_folder() / f"as-published/nuclei/{name}3d.tif"] for name in ("img", "mask"))
    images, masks = vision.load_dataset(*files, legend="objects")
    return (images[:10], masks[:10]), (images[18:], masks[18:])


def joining(data):
    import vision
    from vision.datasets import as_volume

    (images, masks), (new, truth) = data
    model = vision.Segmenter().fit(as_volume(images), masks)

    def run():
        notes = {
            title: round(model.evaluate(as_volume(new, is_joined), truth).mean_iou, 4)
            for title, is_joined in (("slice by slice", False), ("joined", True))
        }
        return Answer(notes=notes | {"coupling": str(model.coupling_)})

    return run


def stack(depth):
    """A scratch folder with a quick model, and a stack of 2 x 2 mosaics of the membranes."""
    import tifffile

    import vision
    from vision._pipeline.coupling import Coupling

    scratch, (images, masks) = tempfile.TemporaryDirectory(), loaded("membranes")
    model = vision.Segmenter("independent").fit(images[:2], masks[:2])
    model.coupling_ = Coupling(0.15, np.array([0.35, 0.65]), follows_drift=True)
    model.save(Path(scratch.name, "model.npz"))
    slices = (np.tile(images[k % len(images)], (2, 2)) for k in range(depth))
    options = {"shape": (depth, 1024, 1024), "dtype": "u1", "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(Path(scratch.name, "stack.tif"), slices, **options)
    return scratch, depth


def segment(data):
    folder = Path(data[0].name)

    def run():
        files = folder / "model.npz", folder / "stack.tif"
        peak = command("segment", *files, "-o", folder / "out", "--measure", folder / "sizes.csv")
        return Answer(notes={"the command's peak MB": peak}, count=data[1] * 2**20, unit="voxel")

    return run


def ranking(data):
    from scipy.stats import spearmanr

    from vision.output import Scores, confusion, expected_error

    name, model = data
    images, masks = loaded(name, "test.txt", *["other-movie.txt"] * (name == "cells"))

    def run():
        rows, names = [], masks.legend.names
        for found, truth in zip(model.predict_proba(images), masks, strict=True):
            scores = Scores(names, confusion(truth, found.argmax(axis=2), len(names)))
            rows.append((1 - scores.mean_iou, expected_error(found), 1 - found.max(axis=2).mean()))
        true, *guesses = np.transpose(rows)
        notes = {
            title: f"rank correlation {spearmanr(own, true)[0]:.2f}, the worst image is "
            f"number {np.sum(own >= own[true.argmax()])} of {len(own)}"
            for title, own in zip(("expected error", "mean uncertainty"), guesses, strict=True)
        }
        return Answer(notes=notes)

    return run


WORKLOADS = [
    *(
        workload(f"volume/{data.__name__}", "mean IoU, slice by slice and joined", data, joining)
        for data in (membranes, nuclei)
    ),
    *(
        workload(
            f"stack/{n}", "segment --measure on slices of 1024 x 1024", partial(stack, n), segment
        )
        for n in (30, 200)
    ),
    *(
        workload(f"ranking/{name}", "expected against true errors", partial(trained, name), ranking)
        for name in ("cracks", "cells")
    ),
]
