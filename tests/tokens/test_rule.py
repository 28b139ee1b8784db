from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from adatok_cli import MaskCache, temporal_l1_mask
from adatok_cli.codec.stream import decode_run, encode_latents
from adatok_cli.core.coding import Coding
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import FrameShape
from adatok_cli.lite.backbone import Lite
from adatok_cli.tokens import last_kept

# Eighths add up exactly, so differences of exactly tau are common.
latents = arrays(
    np.float32, array_shapes(min_dims=4, max_dims=4, max_side=6), elements=st.integers(-8, 8).map(lambda n: n / 8)
)
taus = st.integers(0, 8).map(lambda n: n / 8)


def paper_mask(z, tau):
    channels, steps, rows, columns = z.shape
    mask = np.ones((steps, rows, columns), bool)
    for y, x in np.ndindex(rows, columns):
        last = 0
        for t in range(1, steps):
            mask[t, y, x] = (
                sum(abs(float(z[c, t, y, x]) - float(z[c, last, y, x])) for c in range(channels)) / channels >= tau
            )
            last = t if mask[t, y, x] else last
    return mask


def through_storage(z, coding, span_steps):
    spec = replace(Lite.spec, channels=len(z), pixel_stride=1, step_per_tau=0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(last_kept, "SPAN_STEPS", span_steps)
        spans = list(encode_latents(z.transpose(1, 2, 3, 0), spec, coding))
    return list(decode_run(spans, FrameShape(z.shape[3], z.shape[2]), spec, coding, threads=1))


@given(latents, taus)
def test_mask_equals_the_formula(z, tau):
    assert np.array_equal(temporal_l1_mask(torch.from_numpy(z), tau), paper_mask(z, tau))


@given(latents, taus, st.lists(st.integers(0, 6), max_size=4))
def test_chunks_of_a_batch_give_each_whole_clips_mask(z, tau, cuts):
    clips = [z, z[:, ::-1] * 2]
    cache, masks = MaskCache(), []
    for chunk in torch.from_numpy(np.stack(clips)).tensor_split(sorted(cuts), 2):
        masks.append(temporal_l1_mask(chunk, tau, cache=cache))
        chunk.fill_(9)  # a caller may use its buffer again
    assert np.array_equal(torch.cat(masks, 1), [paper_mask(clip, tau) for clip in clips])


def drifting(channels=16, dtype=torch.float32):
    return torch.randn(2, channels, 9, 12, 12, generator=torch.Generator().manual_seed(0)).cumsum(2).to(dtype)


@pytest.mark.parametrize("channels", [3, 384])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_mask_is_the_codecs_even_where_tau_is_a_tokens_own_distance(channels, dtype):
    z = drifting(channels, dtype)[0]
    for tau in (z[:, 1].float() - z[:, 0]).abs().double().mean(0)[0].tolist():
        stored = through_storage(z.float().numpy(), Coding(tau, "last-kept", "float16"), 4)
        assert np.array_equal(temporal_l1_mask(z, tau), [step.mask for step in stored])


def test_float64_keeps_its_precision_and_a_nan_is_not_hidden():
    z = torch.tensor([1, 1 + 1e-12, 1 + 1e-12, torch.nan, 1], dtype=torch.float64).reshape(1, 5, 1, 1)
    assert temporal_l1_mask(z.requires_grad_(), 5e-13).flatten().tolist() == [True, True, False, True, True]


def test_the_mask_reads_no_value_back():
    mask = temporal_l1_mask(drifting().to("meta"), 1, MaskCache())  # this device has no values to read
    assert (mask.device.type, mask.shape, mask.dtype) == ("meta", (2, 9, 12, 12), torch.bool)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_on_cuda_the_mask_is_the_cpus_and_never_waits_for_the_host(dtype):
    z, cache = drifting(dtype=dtype), MaskCache()
    chunks = z.cuda().split(4, 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            mask = torch.cat([temporal_l1_mask(chunk, 1, cache) for chunk in chunks], 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert mask.is_cuda and torch.equal(mask.cpu(), temporal_l1_mask(z, 1))


def test_a_cache_refuses_other_clips_that_would_broadcast():
    cache = MaskCache()
    temporal_l1_mask(drifting(), 1, cache)
    with pytest.raises(UsageError, match="new MaskCache"):
        temporal_l1_mask(drifting()[:1], 1, cache)


def test_slow_drift_adds_up_against_the_last_kept_token():
    z = (torch.arange(10) / 8).reshape(1, 10, 1, 1)
    assert temporal_l1_mask(z, 3 / 8).flatten().nonzero().flatten().tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("tau", [0.3, 0.7, 1.2])
def test_a_difference_of_exactly_tau_is_kept(tau):
    assert temporal_l1_mask(torch.tensor([0, tau]).reshape(1, 2, 1, 1).expand(16, 2, 1, 1), tau).all()


@pytest.mark.parametrize(("shape", "tau"), [((1, 1, 1, 1), -1), ((1, 1, 1, 1), float("nan")), ((2, 2), 1)])
def test_bad_arguments_are_refused(shape, tau):
    with pytest.raises(UsageError):
        temporal_l1_mask(torch.zeros(shape), tau)


@given(latents, taus, st.integers(1, 6))
def test_any_chunking_stores_the_mask_of_one_pass_and_the_last_kept_tokens(z, tau, span_steps):
    steps = through_storage(z, Coding(tau, "last-kept", "float16"), span_steps)
    mask = paper_mask(z, tau)
    assert np.array_equal([step.mask for step in steps], mask)
    last = np.maximum.accumulate(mask * np.arange(len(mask))[:, None, None])
    assert np.array_equal([step.latents for step in steps], np.take_along_axis(z, last[None], 1).transpose(1, 2, 3, 0))


def test_exact_decides_on_unrounded_latents():
    z = np.float32([1000.2, 1000.2, 1000.21]).reshape(1, 3, 1, 1)  # float16 rounds all three to 1000
    assert [step.mask.item() for step in through_storage(z, Coding(0.1, "last-kept", "float16"), 2)] == [
        True,
        False,
        False,
    ]


@given(latents, taus.filter(bool), st.integers(1, 6))
def test_quantised_tokens_stay_within_tau_and_half_a_step(z, tau, span_steps):
    steps = through_storage(z * 3.3, Coding(tau, "last-kept", "latents"), span_steps)
    for step, source in zip(steps, (z * 3.3).transpose(1, 2, 3, 0), strict=True):
        error = np.abs(step.latents - source)
        assert (error[step.mask] <= tau / 4 + 1e-5).all()
        assert (error[~step.mask].mean(-1) < tau + 1e-5).all()
