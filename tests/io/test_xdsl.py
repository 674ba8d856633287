"""GeNIe's format."""

from xml.etree import ElementTree

import numpy as np
import pytest

import fgraph as fg
from tests.support.networks import joint_table

pytestmark = pytest.mark.end_to_end

FILE = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="N" numsamples="1000"><nodes>
<cpt id="a"><state id="x" /><state id="y" /><state id="z" />
  <probabilities>0.2 0.3 0.5</probabilities></cpt>
<deterministic id="b"><state id="on" /><state id="off" /><parents>a</parents>
  <resultingstates>off on off</resultingstates></deterministic>
<noisymax id="c"><state id="high" /><state id="low" /><state id="none" /><parents>a b</parents>
  <strengths>1 2 0 0 1</strengths>
  <parameters>.6 .3 .1  .2 .3 .5  0 0 1  .1 .4 .5  0 0 1  0 .1 .9</parameters></noisymax>
</nodes></smile>"""


def read(text, tmp_path):
    (tmp_path / "a.xdsl").write_text(text)
    return fg.read(tmp_path / "a.xdsl")


def test_each_kind_of_node(tmp_path):
    g = read(FILE, tmp_path)
    assert np.exp(g.log_table(1)).tolist() == [[0, 1], [1, 0], [0, 1]]
    of_a = np.array([[0, 0, 1], [0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])
    of_b, expected = np.array([[0.1, 0.4, 0.5], [0, 0, 1]]), np.zeros((3, 2, 3))
    for i, j, k in np.ndindex(3, 3, 3):
        expected[..., min(i, j, k)] += np.outer(of_a[:, i], of_b[:, j]) * [0, 0.1, 0.9][k]
    np.testing.assert_allclose(np.exp(g.log_table(2)), expected, atol=1e-15)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("deterministic", "decision", "<decision id='b'>"),
        ("</nodes>", "</nodes><dynamic />", "temporal"),
        ("off on off", "off on up", "3 of its states"),
        ("1 2 0 0 1", "1 1 0 0 1", "strengths"),
        (".6 .3", ".9 .3", "distribution"),
        ("0.2 0.3 0.5", "0.2 0.8", "expected 3"),
        (">a b<", ">a d<", "'d' is not declared"),
    ],
)
def test_what_cannot_be_read_is_named(old, new, message, tmp_path):
    with pytest.raises(fg.FormatError, match=message):
        read(FILE.replace(old, new), tmp_path)


def child_first(names, states):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    for name, count in zip(names, (2, 3, 4), strict=True):
        g.add_variable(name, states[:count])
    g.add_factor([2, 1, 0], potentials=rng.dirichlet([1, 1], (4, 3)))
    g.add_unaries([1], potentials=[0.2, 0.3, 0.5])
    g.add_unaries([2], potentials=[0.1, 0.2, 0.3, 0.4])
    return g


def test_names_and_ids_survive_writing(tmp_path):
    g = child_first(["a b", "a_b", "é<&\n"], ["<5", ">5", "State_5", ""])
    fg.write(g, tmp_path / "a.xdsl")
    back = fg.read(tmp_path / "a.xdsl")
    assert back.names == g.names and back.state_names(2) == g.state_names(2)
    np.testing.assert_allclose(joint_table(back), joint_table(g))


def test_pyagrums_order_of_tables_is_recognised(tmp_path):
    gum = pytest.importorskip("pyagrum")
    g = child_first(list("abc"), list("wxyz"))
    fg.write(g, tmp_path / "ours.bif")
    gum.saveBN(gum.loadBN(str(tmp_path / "ours.bif")), str(tmp_path / "theirs.xdsl"))
    text = (tmp_path / "theirs.xdsl").read_text()
    found = fg.joint(read(text.replace(gum.__version__, "3.3.1"), tmp_path), g.names).table
    np.testing.assert_allclose(found, joint_table(g), atol=1e-5)
    with pytest.raises(fg.FormatError, match="not known"):
        read(text.replace(gum.__version__, "99.0"), tmp_path)


def test_the_last_parent_changes_fastest_in_what_is_written(tmp_path):
    g = child_first(list("abc"), list("wxyz"))
    fg.write(g, tmp_path / "a.xdsl")
    node = ElementTree.parse(tmp_path / "a.xdsl").findall("nodes/cpt")[-1]
    assert node.findtext("parents") == "c b"
    listed = list(map(float, node.findtext("probabilities").split()))
    np.testing.assert_allclose(listed, np.exp(g.log_table(0)).ravel())
