"""Learning a graph's potentials from data, by likelihood."""

from fgraph.learn.crf import CRF
from fgraph.learn.fixed_point import fixed_point_gradient
from fgraph.learn.hidden import HiddenCRF
from fgraph.learn.hmm import HMM
from fgraph.learn.likelihood import LogLikelihood
from fgraph.learn.networks import fit_network
from fgraph.learn.storage import from_dict, load
from fgraph.learn.tables import fit_tables
from fgraph.learn.tagger import Tagger
from fgraph.learn.tags import read_tags, write_tags
from fgraph.learn.terms import Term

__all__ = [
    "CRF",
    "HMM",
    "HiddenCRF",
    "LogLikelihood",
    "Tagger",
    "Term",
    "fit_network",
    "fit_tables",
    "fixed_point_gradient",
    "from_dict",
    "load",
    "read_tags",
    "write_tags",
]
