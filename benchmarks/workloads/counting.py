"""The number of solutions of CNF formulas, beside the exact counter Ganak. Both have one thread."""

import csv
import math
import os
import warnings
from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import SECONDS_VARIABLE, Answer, Contender, Workload, data_folder

FOLDER = data_folder() / "counting"


def known_counts():
    if not FOLDER.exists():
        return []
    with open(FOLDER / "answers.tsv") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def formula(known):
    warnings.simplefilter("ignore")
    return fg.read(FOLDER / known["model"]), float(known["log10_z"])


def by_fgraph(inputs):
    g, truth = inputs

    def solve():
        seconds = float(os.environ.get(SECONDS_VARIABLE, 20))
        found = fg.log_partition(g, time_limit=seconds, threads=1)
        error, spread = found.log_z / math.log(10) - truth, found.standard_error / math.log(10)
        notes = {
            "exact": found.exact,
            "log10 error": f"{error:.3f} with a standard error of {spread:.3f}",
            "within 0.5": abs(error) <= 0.5,
            "within three standard errors": abs(error) <= 3 * spread + 1e-5 * abs(truth),
            "solver": found.solver,
        }
        return Answer(notes=notes)

    return solve


def by_ganak(inputs):
    import pyganak

    g, truth = inputs
    counter = pyganak.Counter()
    counter.new_vars(g.n_variables)
    for f in range(g.n_factors):
        for states in np.argwhere(g.log_table(f) == -np.inf):
            counter.add_clause(((np.array(g.scope(f)) + 1) * (1 - 2 * states)).tolist())
    return lambda: Answer(notes={"log10 error": f"{math.log10(counter.count()) - truth:.3f}"})


WORKLOADS = [
    Workload(
        f"counting/{known['name']}",
        "the number of solutions of a formula",
        partial(formula, known),
        [Contender("fgraph", by_fgraph), Contender("pyganak", by_ganak, ("pyganak",))],
        needs_data=True,
        by_default=False,
        timeout=25,
        repeat_for=0,
    )
    for known in known_counts()
]
