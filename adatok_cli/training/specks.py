"""Generated dust, stars and cells. Footage has few, and a network that never saw any takes them for noise."""

import numpy as np
import torch
from torch import Tensor

from adatok_cli.lit.cells import Images


def with_specks(luma: Tensor, chroma: Tensor, random: np.random.Generator) -> Images:
    """Fade a square clip towards a plain ground, and put drifting, jittering specks on it."""
    frames, side = len(luma), luma.shape[-1]
    count, left = int(side**2 / random.uniform(200, 3000)) + 1, random.choice([0, 0, 0.1, 0.3, 1])
    moves = random.normal(0, random.uniform(0, 1), (frames, count, 2)) + random.normal(0, random.uniform(0, 0.7), 2)
    paths = (random.uniform(0, side, (count, 2)) + moves.cumsum(0)) % side
    sizes = random.uniform(0.7, 2.5) * random.uniform(0.8, 1.25, count)
    contrasts = random.choice([-1, 1]) * np.exp(random.uniform(np.log(8), np.log(60))) * random.uniform(0.3, 1, count)
    distances = (np.arange(side) - paths.T[..., None]) / sizes[:, None, None]
    down, across = torch.from_numpy(np.exp(-np.minimum(distances**2 / 2, 30))).float()
    specks = torch.einsum("pty,ptx->tyx", down * torch.from_numpy(contrasts).float()[:, None, None], across)
    ground = random.uniform(60, 190)
    return [(luma - ground) * float(left) + ground + specks[:, None], (chroma - 128) * float(left) + 128]
