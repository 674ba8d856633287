"""Opening a stored estimator of any kind."""

from collections.abc import Mapping
from typing import Any

from fgraph._support.types import FilePath
from fgraph.io import archive
from fgraph.learn.estimator import FORMAT, Estimator
from fgraph.learn.tagger import Tagger


def load(path: FilePath) -> Any:
    """Reads a `CRF`, a `HiddenCRF` or a `Tagger` that `save` wrote."""
    return archive.load(path, FORMAT, from_dict)


def from_dict(content: Mapping[str, Any]) -> Any:
    """The estimator whose `to_dict` gave this."""
    return (Tagger if content["kind"] == Tagger.__name__ else Estimator).from_dict(content)
