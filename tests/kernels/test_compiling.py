"""Where compiled kernels are kept."""

from pathlib import Path

import numba

from adatok_cli.kernels.compiling import kernel


def test_kernels_are_cached_in_the_users_folder_and_not_beside_the_source(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.core.caching.AppDirs, "user_cache_dir", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert kernel(lambda value: value + 1)(2) == 3
    assert list(tmp_path.glob("adatok-*/*.nbc"))
    assert not list(Path(__file__).parent.rglob("*lambda*.nbc"))


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.AppDirs, "user_cache_dir", str(Path(__file__) / "not a folder"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert kernel(lambda value: value + 1)(2) == 3


def clamped(value):
    return min(max(value, 0), 9)


def test_a_kernel_from_the_cache_runs_and_can_be_called_by_a_new_one(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(clamped)(12) == 9
    loaded = kernel(clamped)
    assert (loaded(-3), loaded.stats.cache_hits.total()) == (0, 1)
    assert numba.njit(lambda value: loaded(value) + 1)(12) == 10
