"""What a wheel must hold beyond its Python files. `make test-checked` runs this on one."""

import re
import subprocess
import sys
from importlib import metadata

import pytest
from skimage.data import coffee

import vision
from fgraph.extras import needing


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
        ("cv2", "vision", "from vision.patches import SLIC"),
        ("pgmpy.factors", "pgmpy", "import fgraph as fg; fg.to_pgmpy(fg.FactorGraph())"),
        ("torch", "torch", "import fgraph.interop.torch"),
    ],
)
@pytest.mark.end_to_end
def test_a_missing_extra_is_named(missing, extra, code):
    script = f"import sys, scipy.stats; sys.modules[{missing!r}] = None; {code}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"pip install '.[{extra}]'" in run.stderr.splitlines()[-1]


@pytest.mark.skipif(not list(metadata.distributions(name="fgraph-engine")), reason="not installed")
def test_a_missing_extra_can_be_installed_without_a_clone():
    with pytest.raises(ModuleNotFoundError) as caught, needing("deep"):
        raise ModuleNotFoundError(name="torch")
    assert re.search(r"pip install 'torch>=[\d.]+' 'transformers>=[\d.]+'$", str(caught.value))


def test_opencv_without_libgl_points_to_the_headless_extra():
    with pytest.raises(ModuleNotFoundError, match=r"\[vision-headless\]"), needing("vision"):
        raise ImportError("libGL.so.1: cannot open shared object file: No such file or directory")
    with pytest.raises(ImportError, match=r"^another cause$"), needing("vision"):
        raise ImportError("another cause")
