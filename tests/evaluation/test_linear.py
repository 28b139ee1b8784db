import numpy as np

from adatok_cli.core.coding import HeldStep
from adatok_cli.evaluation.linear import interpolate
from adatok_cli.lite.backbone import Lite


def test_dropped_tokens_lie_between_their_kept_neighbours_and_the_last_stay_as_held():
    random = np.random.default_rng(0)
    held, masks = random.normal(size=(12, 3, 4, 2)).astype(np.float32), random.random((12, 3, 4)) < 0.25
    masks[0] = True
    steps = [HeldStep(mask, np.ones(mask.shape), latents=each) for mask, each in zip(masks, held, strict=True)]
    filled = np.stack(list(interpolate(steps, Lite())))
    assert filled.dtype == np.float32
    for y, x, channel in np.ndindex(held.shape[1:]):
        (kept,), values = masks[:, y, x].nonzero(), held[:, y, x, channel]
        expected = [*np.interp(range(kept[-1]), kept, values[kept]), *values[kept[-1] :]]
        np.testing.assert_allclose(filled[:, y, x, channel], expected, atol=1e-5)
