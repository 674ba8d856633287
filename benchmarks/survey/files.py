"""Files, the command line and conversions."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fgraph as fg
from benchmarks.harness import Contender, within
from benchmarks.survey.cases import LIMIT, case


def small_factors(n):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    x = g.add_variables(n // 3, 2)
    first = rng.choice(x, n)
    pairs = np.column_stack([first, (first + rng.integers(1, len(x), n)) % len(x)])
    g.add_factors(pairs, potentials=rng.random((n, 2, 2)))
    return g


def network(n, k=3):
    """Each variable has up to two parents among the five before it."""
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    g.add_variables(n, [f"s{state}" for state in range(k)], [f"v{v}" for v in range(n)])
    for v in range(n):
        parents = [u for u in v - 1 - rng.permutation(5)[:2] if u >= 0]
        g.add_factor([*parents, v], potentials=rng.dirichlet(np.ones(k), (k,) * len(parents)))
    return g


def saved(make, n, extension, scale):
    """A graph, its file, and the folder, which lasts as long as they are in use."""
    g, folder = make(n * scale), tempfile.TemporaryDirectory()
    fg.write(g, path := Path(folder.name, f"model.{extension}"))
    return g, path, folder


def timed(job):
    """A contender's `build` that prepares nothing, for a job on a graph and its file."""
    return lambda inputs: partial(job, *inputs[:2])


def limit(name, job):
    def without_answer(*inputs):
        job(*inputs)

    return Contender(LIMIT + name, timed(without_answer))


def read_by_pyagrum(_, path):
    import pyagrum

    return pyagrum.loadBN(str(path)).size()


def write_by_pyagrum(inputs):
    import pyagrum

    return partial(pyagrum.saveBN, pyagrum.loadBN(str(inputs[1])), str(inputs[1]))


def numbers_by_numpy(_, path):
    np.fromstring(path.read_bytes().removeprefix(b"MARKOV"), sep=" ")


def tables_by_numpy(inputs):
    g, path, _ = inputs
    return partial(np.random.default_rng(0).random(4 * g.n_factors).tofile, path, " ", "%.15g")


def python(*arguments):
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)


def solve_by_pyagrum(_, path):
    script = f"""
import pyagrum
engine = pyagrum.LazyPropagation(bn := pyagrum.loadBN({str(path)!r}))
engine.makeInference()
print([engine.posterior(v).tolist() for v in bn.nodes()])
"""
    python("-c", script)


def copy_by_networkx(inputs):
    network = fg.to_networkx(inputs[0])
    return lambda: network.copy().clear()


READ = Contender("fgraph", timed(lambda _, path: fg.read(path).n_variables))
WRITE = Contender("fgraph", timed(fg.write))

WORKLOADS = [
    *case(
        "read-uai",
        "100,000 pairwise factors; NumPy only parses the numbers",
        partial(saved, small_factors, 100_000, "uai"),
        [READ, Contender("np.fromstring", timed(numbers_by_numpy))],
    ),
    *case(
        "write-uai",
        "50,000 pairwise factors; NumPy only writes the tables' entries",
        partial(saved, small_factors, 50_000, "uai"),
        [WRITE, Contender("ndarray.tofile", tables_by_numpy)],
    ),
    *case(
        "read-npz",
        "100,000 pairwise factors, with every array checked",
        partial(saved, small_factors, 100_000, "npz"),
        [READ, limit("np.load", lambda _, path: dict(np.load(path)))],
    ),
    *case(
        "read-bif",
        "200 named variables with small tables",
        partial(saved, network, 200, "bif"),
        [READ, Contender("pyAgrum", timed(read_by_pyagrum), ("pyagrum",))],
        within(0),
    ),
    *case(
        "write-bif",
        "200 named variables with small tables",
        partial(saved, network, 200, "bif"),
        [WRITE, Contender("pyAgrum", write_by_pyagrum, ("pyagrum",))],
    ),
    *case(
        "solve-command",
        "a new process prints the marginals of a BIF file with 10 variables",
        partial(saved, network, 10, "bif"),
        [
            Contender("fgraph", timed(lambda _, path: python("-m", "fgraph", "solve", path))),
            Contender("pyAgrum", timed(solve_by_pyagrum), ("pyagrum",)),
            limit("import numpy", lambda *_: python("-c", "import numpy")),
        ],
        repeat_for=1.0,
    ),
    *case(
        "to-networkx",
        "5,000 pairwise factors with their tables",
        partial(saved, small_factors, 5000, "npz"),
        [
            Contender("fgraph", timed(lambda g, _: fg.to_networkx(g).clear()), ("networkx",)),
            Contender(LIMIT + "copy the result", copy_by_networkx, ("networkx",)),
        ],
    ),
]
