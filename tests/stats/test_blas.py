import numpy as np
from simulate import null_panel
from threadpoolctl import threadpool_info, threadpool_limits

import rotelab
from rotelab.stats import estimate
from rotelab.stats.blas import one_blas_thread


def numpys_threads():
    return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]


def test_an_estimate_takes_one_thread_and_gives_the_callers_back(monkeypatch):
    seen, infer = [], estimate.infer
    monkeypatch.setattr(estimate, "infer", lambda *given: seen.extend(numpys_threads()) or infer(*given))
    with threadpool_limits(2, "blas"):
        rotelab.estimate(null_panel(np.random.default_rng(0), 3, 10, 20))
        assert set(seen) == {1} and numpys_threads() == [2]


def test_overlapping_calls_may_end_in_any_order():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert numpys_threads() == [1]
        second.__exit__(None, None, None)
        assert numpys_threads() == [2]
