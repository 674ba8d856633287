import sys
import types

import pytest
from threadpoolctl import ThreadpoolController

from fgraph import threads
from fgraph.threads import one_blas_thread


@pytest.fixture
def blas():
    found = ThreadpoolController().select(user_api="blas")
    if not found.lib_controllers:
        pytest.skip("this BLAS has no thread count to set")
    with found.limit(limits=2):
        yield found
    threads._libraries.cache_clear()


def counts(blas):
    return {library["num_threads"] for library in blas.info()}


def test_blocks_that_overlap_hold_the_limit_until_the_last_ends(blas):
    before, first, second = counts(blas), one_blas_thread(), one_blas_thread()
    first.__enter__()
    with pytest.raises(KeyError), second:
        first.__exit__(None, None, None)
        assert counts(blas) == {1}
        raise KeyError
    assert counts(blas) == before


def test_a_library_that_is_imported_later_is_held_too(blas, monkeypatch):
    before = counts(blas)
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: blas.select(user_api="none"))
    threads._libraries.cache_clear()
    with one_blas_thread():
        assert counts(blas) == before
        monkeypatch.undo()
        monkeypatch.setitem(sys.modules, "later", types.ModuleType("later"))
        with one_blas_thread():
            assert counts(blas) == {1}
    assert counts(blas) == before
