"""What a wheel must hold beyond its Python files. `make test-checked` runs this on one."""

import subprocess
import sys

import pytest
from skimage.data import coffee

import vision


def test_every_compiled_module_and_the_viewers_files_are_there():
    image = coffee()[::8, ::8]
    mask = (image[..., 2] > 100).astype(int)
    model = vision.Segmenter("pyramid", vision.patches.SLIC(60)).fit([image], [mask])
    refined = vision.refine(image, model.predict_proba([image])[0])
    assert (refined.argmax(axis=2) == mask).mean() > 0.8
    assert "<canvas" in vision.view(model, [image]).html


@pytest.mark.parametrize(
    ("missing", "extra", "code"),
    [
        ("cv2", "vision", "import vision; vision.Segmenter"),
        ("cv2", "vision", "import vision.cli; vision.cli.main(['segment', 'a', 'b', '-o', 'c'])"),
        ("torch", "torch", "import fgraph.interop.torch"),
    ],
)
@pytest.mark.end_to_end
def test_a_missing_extra_is_named(missing, extra, code):
    script = f"import sys, scipy.stats; sys.modules[{missing!r}] = None; {code}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"pip install '.[{extra}]'" in run.stderr.splitlines()[-1]
