import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fgraph as fg

torch = pytest.importorskip("torch")
from fgraph.interop.torch import ChainCRF, chain_operators, crf_loss  # noqa: E402
from fgraph.solvers.tensors import chains  # noqa: E402

pytestmark = pytest.mark.end_to_end

MASK = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 0], [1, 0, 0, 0], [1, 1, 1, 0]]).bool()
TAGS = torch.tensor([[0, 1, 1, 0], [2, -100, 1, 7], [0, 0, 0, 0], [2, 2, 0, -1]])
FORBIDDEN = {
    "forbidden": np.arange(9).reshape(3, 3) == 2,
    "forbidden_start": [False, True, False],
    "forbidden_end": [False, False, True],
}


@pytest.fixture(params=["core", "tensors"])
def back_end(request, monkeypatch):
    """What a GPU runs is run on the CPU too."""
    if request.param == "tensors":
        monkeypatch.setattr(chain_operators, "core_chains", chains)


def layer_and_emissions(scale=1.0, **options):
    torch.manual_seed(0)
    crf = ChainCRF(3, batch_first=True, **options).double()
    for scores in crf.parameters():
        scores.data.normal_(0, scale)
    emissions = (scale * torch.randn(4, 4, 3).double()).masked_fill(~MASK[..., None], np.nan)
    return crf, emissions.requires_grad_()


def enumerated(crf, emissions):
    """Every path of one sequence, and its log-probability."""
    paths = torch.tensor([*itertools.product(range(3), repeat=len(emissions))])
    first, last, moves = paths[:, 0], paths[:, -1], (paths[:, :-1], paths[:, 1:])
    scores = crf.start_transitions[first] + crf.end_transitions[last]
    scores = scores + crf.transitions[moves].sum(1) + emissions.T.gather(0, paths).sum(1)
    if crf.forbidden is not None:
        is_out = crf.forbidden_start[first] | crf.forbidden_end[last] | crf.forbidden[moves].any(1)
        scores = scores.masked_fill(is_out, -np.inf)
    return paths, scores.log_softmax(0)


@pytest.mark.parametrize("labels", ["whole", "partial", "sets"])
@pytest.mark.parametrize(("scale", "options"), [(1, {}), (1, FORBIDDEN), (1e4, {})])
def test_everything_equals_enumeration(labels, scale, options, back_end):
    crf, emissions = layer_and_emissions(scale, **options)
    tags = TAGS.masked_fill(torch.eye(4).bool() & (labels != "whole"), -1)
    allowed = (tags[..., None] == torch.arange(3)) | (tags[..., None] < 0)
    allowed[..., 0] |= labels == "sets"
    found = crf(emissions, allowed if labels == "sets" else tags, MASK, reduction="none")
    chances, best, expected = (
        crf.marginals(emissions, MASK).detach(),
        crf.decode(emissions, MASK),
        [],
    )
    for i, is_on in enumerate(MASK):
        paths, logs = enumerated(crf, emissions[i, is_on])
        expected.append(logs[allowed[i, is_on].T.gather(0, paths).all(1)].logsumexp(0))
        assert best[i] == paths[logs.argmax()].tolist()
        truth = torch.einsum("p,ptk->tk", logs.exp(), torch.eye(3).double()[paths]).detach()
        assert_allclose(chances[i, is_on], truth, atol=1e-9)
    assert not chances[~MASK].any()
    assert_allclose(found.detach(), torch.stack(expected).detach(), atol=1e-9)
    inputs, weights = [emissions, *crf.parameters()], torch.tensor([1.0, -2, 3, 0.5]).double()
    slopes = [torch.autograd.grad(own @ weights, inputs) for own in (found, torch.stack(expected))]
    for ours, theirs in zip(*slopes, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("batch_first", [False, True])
def test_it_stands_in_for_pytorch_crf(batch_first):
    torch.manual_seed(0)
    peer, crf = pytest.importorskip("torchcrf").CRF(5, batch_first), ChainCRF(5, batch_first)
    crf.load_state_dict(peer.state_dict())
    emissions, tags = torch.randn(6, 3, 5), torch.randint(5, (6, 3))
    mask = torch.arange(6)[:, None] < torch.tensor([6, 1, 4])
    if batch_first:
        emissions, tags, mask = (own.transpose(0, 1) for own in (emissions, tags, mask))
    for reduction in ("none", "sum", "mean", "token_mean"):
        expected = peer(emissions, tags, mask, reduction).detach()
        torch.testing.assert_close(crf(emissions, tags, mask.byte(), reduction), expected)
    assert crf.decode(emissions, mask) == peer.decode(emissions, mask)


def test_second_derivatives_and_those_of_the_marginals():
    crf, emissions = layer_and_emissions(**FORBIDDEN)
    emissions = emissions.detach().nan_to_num().requires_grad_()

    def likelihood(emissions, transitions):
        return torch.func.functional_call(
            crf, {"transitions": transitions}, (emissions, TAGS, MASK)
        )

    assert torch.autograd.gradgradcheck(likelihood, (emissions, crf.transitions), fast_mode=True)
    assert torch.autograd.gradcheck(lambda own: crf.marginals(own, MASK), emissions, fast_mode=True)
    by_func = torch.func.grad(likelihood)(emissions, crf.transitions)
    assert_allclose(by_func.detach(), *torch.autograd.grad(crf(emissions, TAGS, MASK), emissions))


def test_impossible_sequences_and_bad_input_are_refused(back_end):
    crf, emissions = layer_and_emissions(**FORBIDDEN)
    blocked = emissions.index_fill(2, torch.tensor([0, 2]), -np.inf)
    for call in (crf.decode, crf.marginals):
        with pytest.raises(fg.ZeroProbabilityError, match="no possible tags"):
            call(blocked, MASK)
    for arguments, message in [
        ((emissions, TAGS * 0 + 1, MASK), "forbidden transition"),
        ((emissions, TAGS + 1, MASK), "from 0 to 2"),
        ((emissions, 2 * torch.eye(4).long().flip(0), MASK), "forbidden.*sequence 0 of"),
        ((emissions, torch.tensor([[0] * 4] * 3 + [[0, 2, 0, 0]]), MASK), "sequence 3 of"),
        ((emissions, TAGS.tolist(), MASK), "tags must be a tensor, not list"),
        ((emissions, TAGS, MASK.numpy()), "mask must be a tensor, not ndarray"),
        ((emissions, TAGS.float(), MASK), "integers"),
        ((emissions, TAGS), "not NaN"),
        ((emissions, TAGS, ~MASK), "first timestep"),
        ((emissions, TAGS[:2], MASK), "emissions and tags"),
        ((emissions, TAGS, MASK[:2]), "emissions and mask"),
        ((emissions[0], TAGS), "dimension of 3"),
        ((emissions[..., :2], TAGS), "last dimension"),
        ((emissions, TAGS, MASK, "all"), "reduction"),
    ]:
        with pytest.raises(fg.FactorGraphError, match=message):
            crf(*arguments)
    with pytest.raises(fg.FactorGraphError, match="bools shaped"):
        ChainCRF(3, forbidden=[(0, 1)])
    assert crf.decode(emissions[:0]) == [] and crf(emissions[:0], TAGS[:0]) == 0
    assert crf.decode(emissions[:, :1]) == [[0]] * 4


@pytest.mark.parametrize("assign", [False, True])
def test_forbidden_transitions_survive_loading_into_an_empty_model(assign):
    crf, emissions = layer_and_emissions(**FORBIDDEN)
    with torch.device("meta"):
        loaded = ChainCRF(3, batch_first=True, **FORBIDDEN)
        with pytest.raises(fg.FactorGraphError, match="meta device"):
            ChainCRF(3, forbidden=torch.zeros(3, 3, dtype=torch.bool))
    loaded = loaded if assign else loaded.to_empty(device="cpu")
    loaded.type(torch.float64).load_state_dict(crf.state_dict(), assign=assign)
    torch.testing.assert_close(loaded.marginals(emissions, MASK), crf.marginals(emissions, MASK))


def test_autocast_and_the_compiler():
    crf, emissions = layer_and_emissions(forbidden=FORBIDDEN["forbidden"])
    crf, emissions = crf.float(), emissions.detach().bfloat16().requires_grad_()
    expected = crf(emissions.float(), TAGS, MASK)
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(crf, backend="aot_eager", fullgraph=True)(emissions, TAGS, MASK)
    torch.testing.assert_close(found, expected)
    inputs = [emissions, crf.transitions]
    torch.testing.assert_close(*(torch.autograd.grad(own, inputs) for own in (found, expected)))

    def loss(unaries):
        return 2 * crf_loss(unaries, crf.transitions, [np.array([[0, 1]])], [[0, 1]])

    unaries = emissions[:1, :2]
    torch.testing.assert_close(torch.compile(loss, backend="eager")(unaries), loss(unaries))
