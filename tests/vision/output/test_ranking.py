import numpy as np
import pytest

import vision
from vision.output import Scores, confusion, expected_error

pytestmark = pytest.mark.end_to_end


def crack(sureness, rows):
    share = np.full((100, 100), 0.001)
    share[:rows] = sureness
    return np.dstack([1 - share, share])


def test_it_is_the_error_on_masks_drawn_from_the_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.1, 0.3, 1], (200, 200))
    truth = (rng.random((200, 200, 1)) > probabilities.cumsum(axis=2)).sum(axis=2)
    scores = Scores("abc", confusion(truth, probabilities.argmax(axis=2), 3))
    assert expected_error(probabilities) == pytest.approx(1 - scores.mean_iou, abs=0.01)


def test_a_faint_or_missed_crack_comes_before_a_wide_clear_one():
    missed, faint, wide, none = map(crack, (0.4, 0.55, 0.9, 0), (1, 1, 20, 0))
    assert (1 - wide.max(axis=2)).mean() > (1 - faint.max(axis=2)).mean()
    assert min(map(expected_error, (missed, faint))) > expected_error(wide)
    assert expected_error(none) < expected_error(faint)


def test_pixels_without_data_do_not_count():
    padded = np.pad(crack(0.7, 5), ((0, 50), (0, 0), (0, 0)))
    assert expected_error(padded) == pytest.approx(expected_error(crack(0.7, 5)))
    assert expected_error(np.zeros((2, 2, 2))) == 0
    with pytest.raises(vision.VisionError, match="from 0 to 1"):
        expected_error(padded * np.nan)
