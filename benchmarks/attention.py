"""What attention earns: trains the small LIT and a network of the same cost without it, and prints both gains.

    python benchmarks/attention.py VIDEO... [--steps 400] [--device auto]

The other network has one more 3x3 layer in place of the transformer's blocks. Both take the same number of steps on the
same examples. Every eighth video is held back, and the gains are on those, over the range of tau that training covers.
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from adatok_cli.core.device import resolve_device
from adatok_cli.core.threads import Workers
from adatok_cli.lit.files import config_for
from adatok_cli.lit.network import Network
from adatok_cli.lit.pixel_head import Layer
from adatok_cli.lit.places import Places
from adatok_cli.lit.transformer import Past, Transformer
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.excerpts import Framing, VideoExcerpt, cached_excerpt
from adatok_cli.training.loop import learning_rate
from adatok_cli.training.pool import Example, Pools
from adatok_cli.training.supply import Supply
from adatok_cli.training.task import SCALES, Task
from adatok_cli.training.trainer import Objective, Trainer

HEAD_START_STEPS = 40  # or the first examples would be drawn far more often than the rest
CHECKED_CLIPS = {"mend": 96, "refill": 16}


class NoAttention(Transformer):
    def forward(self, tokens: Tensor, places: Places, past: Past) -> tuple[Tensor, list[Tensor]]:
        return self.norm(tokens), list(past.tokens)


def without_attention(lit: Network) -> Network:
    network = deepcopy(lit)
    network.transformer.__class__ = NoAttention
    for head in (network.mend, network.refill):
        head.after.append(Layer(head.gather.out_features))
    return network


@torch.no_grad()
def gain_db(network: Network, objective: Objective, examples: list[Example]) -> float:
    torch.manual_seed(0)
    batches = (
        {name: torch.from_numpy(np.stack([each[name] for each in some])).to(network.device) for name in some[0]}
        for some in batched(examples, 4, strict=False)
    )
    return -10 * np.log10(np.mean([float(objective.loss(network, batch)) for batch in batches]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    device, framing = resolve_device(args.device), Framing(41, 320, None)
    torch.manual_seed(0)
    lit = Network(config_for(Lite.spec, "small")).to(device)
    networks = {"LIT": lit, "no attention": without_attention(lit).to(device)}
    with TemporaryDirectory() as cache, Workers(1) as workers:
        clips = [cached_excerpt(VideoExcerpt(video, None), framing, Lite(), Path(cache)) for video in args.videos]
        task = Task(lit, Lite(), [clip for at, clip in enumerate(clips) if at % 8], SCALES[device.type])
        objectives, pools = task.objectives(device), Pools(dict.fromkeys(task.memory_shares, 2**29), device)
        supply = Supply(task, pools, workers, 1)
        trainers = [Trainer(network, objectives, pools, workers) for network in networks.values()]
        for step in range(args.steps):
            supply.keep_up_with(step + HEAD_START_STEPS)
            for trainer in trainers:
                torch.manual_seed(step)
                trainer.step(learning_rate("small", step, step / args.steps))
        for trainer in trainers:
            trainer.recent_losses()  # waits for the device
        for kind, objective in objectives.items():
            unseen = replace(task, excerpts=clips[::8])
            examples = [example for seed in range(CHECKED_CLIPS[kind]) for example in unseen.examples(kind, seed)]
            for name, network in networks.items():
                print(f"{kind}, {name}: {gain_db(network, objective, examples):+.3f} dB")


if __name__ == "__main__":
    main()
