import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fgraph.learn import CRF, HiddenCRF, Tagger
from tests.support.learning import tagged_chains, tree_edges

distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.end_to_end


def bytes_from_other_workers(dask_worker):
    return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)


def test_a_cluster_finds_the_local_weights_even_if_a_worker_dies():
    rng = np.random.default_rng(0)
    X = [(rng.normal(size=(400, 20)), tree_edges(rng, 400)) for _ in range(150)]
    y = [np.where(rng.random(400) < 0.2, -1, features[:, :4].argmax(axis=1)) for features, _ in X]
    options, killed = {"max_iter": 8, "tol": 0}, []
    local = CRF(**options).fit(X, y)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(exec, "import fgraph.learn")
        assert_array_equal(CRF(**options).fit(X, y, client=client).weights_, local.weights_)
        assert sum(client.run(bytes_from_other_workers).values()) < 150 * 400 * 20 * 8 / 2

        chains = tagged_chains(rng, 40, 2)[:2]
        assert_array_equal(
            *(HiddenCRF(**options).fit(*chains, client=c).weights_ for c in (None, client))
        )

        text = [[["a"], ["b"], ["a", "c"]]] * 4, [["B-x", "I-x", "O"]] * 4
        assert_array_equal(*(Tagger().fit(*text, client=c).crf_.weights_ for c in (None, client)))

        def kill_the_fullest_worker(progress):
            if progress.done == 3:
                held = client.run(lambda dask_worker: (len(dask_worker.data), os.getpid()))
                killed.append(max(held.values()))
                os.kill(killed[0][1], signal.SIGKILL)

        survivor = CRF(**options, progress=kill_the_fullest_worker).fit(X, y, client=client)
    assert killed[0][0] > 0
    assert_array_equal(survivor.weights_, local.weights_)
