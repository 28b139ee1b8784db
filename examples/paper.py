"""The paper's five steps on a generated clip, with the built-in backbone: python examples/paper.py"""

from compression import zstd

import numpy as np
import torch

from adatok_cli import LIT, MaskCache, temporal_l1_mask
from adatok_cli.backbones import load_backbone
from adatok_cli.core.media import FrameShape

FRAMES, SIDE, TAU = 25, 128, 0.1

# Ripples that drift over the left half of a still picture, as YUV 4:2:0 planes.
t, y, x = np.ogrid[:FRAMES, :SIDE, :SIDE]
luma = (128 + 50 * np.sin((x + 0.25 * t * (x < SIDE // 2)) / 7) * np.cos(y / 11)).astype(np.uint8)
grey = np.full((SIDE // 2, SIDE // 2), 128, np.uint8)
backbone, shape = load_backbone("lite"), FrameShape(SIDE, SIDE)

# 1. A frozen encoder gives latents [C, T, H, W]. A token is the C values at one (t, y, x).
steps = backbone.encode([(plane, grey, grey) for plane in luma], shape)
z = torch.from_numpy(np.stack(list(steps))).movedim(-1, 0)

# 2. Keep a token if it differs by TAU from the last kept one at its place. Those carry from chunk to chunk.
cache = MaskCache()
mask = torch.cat([temporal_l1_mask(chunk, TAU, cache) for chunk in z.split(8, dim=1)])

# 3. Store only a packed bitmask and the kept tokens.
kept = z[:, mask].half()
stored = zstd.compress(np.packbits(mask.numpy()).tobytes() + kept.numpy().tobytes())
print(f"{mask.float().mean():.0%} of the tokens are kept, in {len(stored):,} bytes")

# 4. LIT refills the dropped tokens. Its rival is to copy the last kept one.
sparse = torch.zeros_like(z).masked_scatter(mask, kept.float())
last_kept = (mask * torch.arange(FRAMES)[:, None, None]).cummax(0).values
with torch.no_grad():
    fills = {"copy": sparse.take_along_dim(last_kept[None], 1), "LIT": LIT.pretrained("lite")(sparse, mask, TAU)}

# 5. The frozen decoder gives the frames back.
for name, latents in fills.items():
    decoded = np.stack([planes[0] for planes in backbone.decode(latents.movedim(0, -1).numpy(), shape)])
    print(f"{name}: {10 * np.log10(255**2 / np.mean((decoded - luma.astype(float)) ** 2)):.1f} dB")
