import gc
import hashlib
import os
import pickle
import subprocess
import sys
import weakref
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from token_clips import (
    decode,
    encode,
    kept_counts,
    luma_psnr,
    page,
    pan,
    planes_of,
    round_trip,
    shape_of,
    size,
    texture,
)

from adatok_cli.codec.stream import choose_coding, decode_run, encode_run, read_masks
from adatok_cli.core.errors import DamagedFileError, UsageError
from adatok_cli.core.media import FrameShape
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.format import step_streams
from adatok_cli.lite.search.presets import PRESETS
from adatok_cli.tokens.loop import Loop
from adatok_cli.video.reader import VideoReader

MODES = [{"reference": "motion"}, {"reference": "last-kept"}, {"exact": True}]


def content(held):
    return held if isinstance(held, np.ndarray) else np.concatenate([plane.ravel() for plane in held.planes])


@pytest.fixture(scope="module")
def carphone(footage):
    with VideoReader(footage["carphone_pristine"], pixel_format="yuv420") as reader:
        return [frame.planes for frame in islice(reader.frames(), 49)]


@given(
    st.integers(1, 40),
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from([0, 0.004, 0.04, 0.3, 1e6]),
    st.sampled_from(MODES),
    st.integers(0, 40),
    st.booleans(),
)
def test_the_decoder_holds_what_the_encoder_assumed(count, height, width, tau, mode, cut, restart_at_cuts):
    frames = (pan(cut, height, width) + pan(count, height, width, (-3.5, 7), seed=1))[:count]
    check_decoder_against_encoder(frames, tau, restart_at_cuts=restart_at_cuts, **mode)


@given(
    st.integers(1, 12),
    st.integers(20, 150),
    st.integers(20, 150),
    st.sampled_from([0, 0.004, 0.035, 0.15]),
    st.sampled_from(MODES[:2]),
    st.sampled_from(list(PRESETS)),
)
def test_the_decoder_holds_what_the_encoder_assumed_of_text(count, height, width, tau, mode, preset):
    """Text brings copies, which read the picture while it is half rebuilt, and guards, which code a token again."""
    pages = [page(height + 60, width, seed) for seed in range(2)]
    frames = [planes_of(pages[index // 7][5 * index :][:height]) for index in range(count)]
    check_decoder_against_encoder(frames, tau, restart_at_cuts=False, preset=preset, **mode)


def check_decoder_against_encoder(frames, tau, **settings):
    runs, encode_step = [], Loop.encode_step

    def spy(loop, slot, plan, references):
        runs.extend([] if references else [{}])
        runs[-1][slot.index] = step = encode_step(loop, slot, plan, references)
        return step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "encode_step", spy)
        coding, spans = encode(frames, tau, **settings)
    steps = decode(shape_of(frames), coding, spans)
    assumed = [run[index] for run in runs for index in sorted(run)]
    assert len(steps) == len(frames)
    for step, expected in zip(steps, assumed, strict=True):
        assert np.array_equal(step.mask, expected.kept.mask)
        assert np.array_equal(content(step.picture or step.latents), content(expected.held))


@pytest.mark.parametrize("tau", [0.005, None])
@pytest.mark.parametrize("mode", MODES)
def test_a_still_clip_keeps_nothing_after_its_first_step(mode, tau, carphone):
    assert kept_counts(encode([carphone[0]] * 40, tau, **mode)[1]) == [99] + [0] * 39


@pytest.mark.parametrize("restart_at_cuts", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_a_cut_keeps_nearly_everything(mode, restart_at_cuts):
    spans = encode(pan(10) + pan(10, seed=1), restart_at_cuts=restart_at_cuts, **mode)[1]
    assert kept_counts(spans)[10] >= 23
    assert sum(span.restart for span in spans) == (2 if restart_at_cuts and mode == MODES[0] else 1)


@pytest.mark.parametrize("level", [16, 81, 235])
def test_a_flat_frame_stays_flat(level):
    luma = round_trip([planes_of(np.full((32, 32), level))])[1][0][0]
    assert np.abs(luma.astype(int) - level).max() <= 1


def test_a_change_of_colour_alone_between_repeated_frames_stays():
    before = planes_of(texture(96, 128))
    after = before[0], before[1].copy(), before[2]
    after[1][16:32, 16:32] = 40
    frames = [before] * 22 + [after] * 58
    coding, spans = encode(frames)
    for source, step in zip(frames, decode(shape_of(frames), coding, spans), strict=True):
        assert np.abs(step.picture.to_planes(shape_of(frames))[1] - source[1].astype(int))[20:28, 20:28].mean() < 5


def test_tau_zero_keeps_repeated_frames_too(carphone):
    assert kept_counts(encode([carphone[0]] * 3, 0)[1]) == [99] * 3


def test_finished_steps_are_let_go_without_the_garbage_collector():
    frames, alive, most = pan(200, 32, 32), weakref.WeakSet(), 0
    coding, spans = encode(frames)
    gc.disable()
    try:
        for step in decode_run(spans, shape_of(frames), Lite.spec, coding, threads=2):
            alive.add(marker := type("Marker", (), {})())
            vars(step.picture)["marker"] = marker
            most = max(most, len(alive))
    finally:
        gc.enable()
    assert most < 60


def test_noise_is_not_a_cut_in_every_frame():
    frames = [planes_of(luma) for luma in np.random.default_rng(0).uniform(0, 255, (20, 128, 128))]
    assert sum(span.restart for span in encode(frames)[1]) <= 2


@pytest.mark.parametrize("when", [5, 8, 16])  # a step that nothing inherits, and two that are denoised
def test_a_small_object_seen_for_one_frame_survives(when):
    frames = [planes_of(texture(64, 96) / 2)] * 24
    luma = texture(64, 96) / 2
    luma[30:34, 46:50] += 90
    frames[when] = planes_of(luma)
    rise = [frame[0][30:34, 46:50].mean() - frames[0][0][30:34, 46:50].mean() for frame in round_trip(frames)[1]]
    assert rise.pop(when) > 65
    assert np.abs(rise).max() < 12


def test_motion_drops_the_tokens_of_a_moving_camera():
    # Chroma that is every other sample of luma would flicker as it moves, which is a real change.
    chromas = [(y.reshape(32, 2, 48, 2).mean((1, 3)) / 2).astype(np.uint8) for y, _, _ in pan(33)]
    frames = [(y, 64 + chroma, 192 - chroma) for (y, _, _), chroma in zip(pan(33), chromas, strict=True)]
    (moving, moving_frames), (fixed, fixed_frames) = round_trip(frames), round_trip(frames, reference="last-kept")
    assert sum(kept_counts(moving)) < sum(kept_counts(fixed)) / 3
    assert size(moving) < size(fixed) / 2
    assert luma_psnr(frames, moving_frames) > luma_psnr(frames, fixed_frames)


def test_size_and_quality_fall_as_tau_rises(carphone):
    results = [round_trip(carphone, tau=0.0025 * 2**octave) for octave in range(9)]
    quality = [luma_psnr(carphone, decoded) for _, decoded in results]
    assert all(size(finer[0]) > size(coarser[0]) for finer, coarser in pairwise(results))
    assert all(finer > coarser + 1 for finer, coarser in pairwise(quality))
    assert quality[0] > 50 and quality[-1] < 29


def test_exact_with_nothing_dropped_gives_the_frames_back(carphone):
    assert luma_psnr(carphone[:3], round_trip(carphone[:3], tau=0, exact=True)[1]) > 65


def test_tau_means_the_same_at_any_bit_depth():
    frames = pan(9)
    coding, spans = encode(frames)
    deep = [tuple(plane.astype(np.uint16) << 2 for plane in planes) for planes in frames]
    assert list(encode_run(deep, FrameShape(96, 64, 10), Lite(), coding, threads=1, restart_at_cuts=True)) == spans


def test_threads_do_not_change_the_bytes(carphone):
    assert encode(carphone, threads=4) == encode(carphone)


@pytest.mark.parametrize("mode", MODES)
def test_masks_are_read_without_tokens(mode, monkeypatch):
    frames = pan(20)
    coding, spans = encode(frames, **mode)
    decoded = [step.mask for step in decode(shape_of(frames), coding, spans)]
    if coding.tools.separate_steps:
        monkeypatch.delattr(step_streams, "code_field")
        monkeypatch.delattr(step_streams, "code_blocks")
    else:
        spans = [replace(span, tokens=b"", motion=b"") for span in spans]
    assert np.array_equal(list(read_masks(spans, shape_of(frames), Lite.spec, coding)), decoded)


@pytest.mark.parametrize("mode", MODES)
def test_counts_that_do_not_fit_are_refused(mode):
    frames = pan(3)
    coding, spans = encode(frames, **mode)
    with pytest.raises(DamagedFileError):
        decode(shape_of(frames), coding, [replace(spans[0], kept_counts=(25, 0, 0))])


def test_motion_is_refused_with_exact():
    with pytest.raises(UsageError, match="last-kept"):
        choose_coding(Lite(), None, "motion", exact=True)


def frames_digest(shape, coding, spans, threads):
    steps = decode(shape, coding, spans, threads)
    return hashlib.sha256(b"".join(content(step.picture).tobytes() for step in steps)).hexdigest()


def test_a_long_run_decodes_alike_at_any_thread_count_and_on_a_generic_cpu(carphone, tmp_path):
    frames = (carphone + carphone[::-1]) * 21
    stored = (shape_of(frames), *encode(frames, threads=2, restart_at_cuts=False))
    script = "import pickle, sys, tokens.test_loop as t; print(t.frames_digest(*pickle.load(sys.stdin.buffer), 2))"
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(stored),
        env=os.environ | generic,
        cwd=Path(__file__).parents[1],
    )
    assert len(frames) > 2000
    assert frames_digest(*stored, 1) == frames_digest(*stored, 5) == elsewhere.decode().strip()
