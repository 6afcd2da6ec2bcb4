import threadpoolctl

from fastmlp._utils.blas import limit_blas_threads


def test_overlapping_blas_limits_persist_until_last_exit():
    def get_blas_thread_count():
        pools = threadpoolctl.threadpool_info()
        return min(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")

    with threadpoolctl.threadpool_limits(2):
        first, second = limit_blas_threads(1), limit_blas_threads(1)
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_blas_thread_count() == 1
        assert get_blas_thread_count() == 2
