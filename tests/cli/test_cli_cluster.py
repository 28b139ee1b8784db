import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    """Two worker processes, which listen only on loopback and work in another folder than the command."""
    elsewhere = tmp_path_factory.mktemp("workers")
    with monkeypatch.context() as patch:
        patch.chdir(elsewhere)
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(elsewhere),
        )
    with cluster:
        yield cluster


def test_every_output_is_right_once_though_a_worker_is_killed(adatok, make_clips, cluster):
    names = make_clips(*(f"in/{number:02}.mp4" for number in range(24)))
    Path("in/bad.mp4").write_text("not a video")
    adatok("encode", names[0], "-o", "expected.adatok")
    with Client(cluster) as client:
        victim = min(client.run(os.getpid).values())
    done_when_killed = []

    def kill_mid_run():
        deadline = time.monotonic() + 120
        while not (done := list(Path("out").rglob("*.adatok"))) and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        done_when_killed.append(len(done))

    killer = threading.Thread(target=kill_mid_run)
    killer.start()
    address = cluster.scheduler_address
    result = adatok("encode", "in", "-r", "--output-dir", "out", "--scheduler", address, "--json", code=1)
    killer.join()
    assert 0 < done_when_killed[0] < len(names)
    assert sorted(record["input"] for record in result.records) == [*names, "in/bad.mp4"]
    assert [record["input"] for record in result.records if record["status"] == "error"] == ["in/bad.mp4"]
    made = {str(path): path.read_bytes() for path in Path("out").rglob("*.adatok")}
    assert made == {f"out/{name}.adatok": Path("expected.adatok").read_bytes() for name in names}
    again = adatok("encode", names[0], "--output-dir", "out", "--scheduler", address, code=1)
    assert "exists; pass --force" in again.err


def test_without_dask_the_extra_is_named(adatok, clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "[cluster]" in adatok("encode", clip, "--scheduler", "tcp://127.0.0.1:0", code=2).err
