import threading

import pytest

from adatok_cli.core.threads import Workers, prefetch, thread_count, write_behind


@pytest.mark.parametrize("depth", [0, 3])
def test_prefetch_reads_a_bounded_way_ahead_and_cleans_up(depth):
    made, threads = [], threading.active_count()

    def endless():
        try:
            while True:
                made.append(len(made))
                yield made[-1]
        finally:
            made.append("closed")

    with prefetch(endless(), depth) as items:
        assert [next(items) for _ in range(5)] == [0, 1, 2, 3, 4]
    assert len(made) - 1 <= 5 + depth
    assert made[-1] == "closed"
    assert threading.active_count() == threads


def test_an_error_comes_after_the_items_before_it():
    with prefetch((1 // number for number in (1, 1, 0)), 8) as items:
        assert [next(items), next(items)] == [1, 1]
        with pytest.raises(ZeroDivisionError):
            next(items)


def test_an_error_in_the_last_write_is_not_lost():
    with pytest.raises(ZeroDivisionError), write_behind(lambda number: 1 // number, threaded=True) as write:
        write(1)
        write(0)


@pytest.mark.parametrize("threads", [1, 3])
def test_workers_map_in_order_and_pass_an_error_to_what_needs_it(threads):
    with Workers(threads) as workers:
        assert list(workers.map(abs, range(0, -9, -1), ahead=threads)) == list(range(9))
        assert workers.after([workers.submit(abs, -2), workers.submit(abs, 3)], sum).result() == 5
        with pytest.raises(ZeroDivisionError):
            workers.after([workers.submit(divmod, 1, 0)], sum).result()


def test_a_containers_quota_limits_the_default_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("adatok_cli.core.threads._CPU_QUOTA", quota := tmp_path / "cpu.max")
    for text, expected in ("max 100000", 64), ("250000 100000", 3):
        quota.write_text(text)
        assert thread_count(None) == expected


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_jobs_that_fill_the_pool_can_each_share_their_work(threads):
    done = []
    with Workers(threads) as workers:
        jobs = [workers.submit(workers.share, done.append, range(10 * job, 10 * job + 10)) for job in range(8)]
        for job in jobs:
            job.result(timeout=60)
    assert sorted(done) == list(range(80))


def test_an_idle_thread_takes_a_share_and_its_error_comes_back():
    meeting = threading.Barrier(2, timeout=60)

    def work(item):
        meeting.wait()
        if item:
            raise KeyError(item)

    with Workers(2) as workers, pytest.raises(KeyError):
        workers.share(work, [0, 1])


def test_no_share_of_the_work_runs_after_an_error():
    done, is_busy = [], threading.Event()
    with Workers(1, beside=True) as workers:
        workers.submit(is_busy.wait, 60)
        with pytest.raises(ZeroDivisionError):
            workers.share(lambda item: done.append(1 / item), [0, 1, 2])
        is_busy.set()
        workers.submit(int).result()
    assert not done
