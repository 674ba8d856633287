"""What the survey's cases share."""

from functools import partial

from benchmarks.harness import Workload

LIMIT = "limit: "  # begins the name of a contender that only moves the job's bytes or does its sums
SCALES = (1, 10)


def case(name, about, inputs, contenders, agree=None, **options):
    """A workload for each scale. `inputs(scale)` makes a job that is `scale` times as large.

    The contenders are fgraph, then its peers or a limit. A limit returns None, as it has no answer.
    """
    check = agree and (lambda ours, theirs: theirs is None or agree(ours, theirs))
    options = {"by_default": False, "repeat_for": 0.5, "timeout": 90.0} | options
    return [
        Workload(
            f"survey/{name}/{scale}x", about, partial(inputs, scale), contenders, check, **options
        )
        for scale in SCALES
    ]
