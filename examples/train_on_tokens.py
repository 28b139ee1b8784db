"""Feed packed tokens from a DataLoader with two workers to a small model.

    python examples/train_on_tokens.py tokens

The task needs no labels: the model learns to tell which of the clips a set of tokens came from.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from adatok_cli import AdatokError, TokenBatch, TokenDataset, Tokens, pack


class NumberedClips(TokenDataset):
    """How to add labels: return them with the tokens, and collate them beside `pack`."""

    def __getitem__(self, index: int) -> tuple[Tokens, int]:
        return super().__getitem__(index), index


def collate(items: list[tuple[Tokens, int]]) -> tuple[TokenBatch, Tensor]:
    clips, labels = zip(*items, strict=True)
    return pack(clips), torch.tensor(labels)


class Classifier(nn.Module):
    """Embeds each kept token with its position, and averages over each clip, however many tokens it kept."""

    def __init__(self, channels: int, classes: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(channels + 3, width), nn.LayerNorm(width), nn.GELU())
        self.classify = nn.Linear(width, classes)

    def forward(self, batch: TokenBatch) -> Tensor:
        features = self.embed(torch.cat([batch.tokens, batch.positions / 32], 1))
        sums = features.new_zeros(len(batch), features.size(1)).index_add(0, batch.clip_index, features)
        return self.classify(sums / batch.offsets.diff()[:, None])


def train(files: str, epochs: int) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    clips = NumberedClips(files, frames=32)
    loader = DataLoader(
        clips,
        batch_size=8,
        shuffle=True,
        num_workers=2,
        persistent_workers=True,
        collate_fn=collate,
        pin_memory=device == "cuda",
    )
    model = Classifier(clips[0][0].backbone.channels, len(clips)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch, labels in loader:
            loss = nn.functional.cross_entropy(model(batch.to(device, non_blocking=True)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item() * len(batch)
        print(f"epoch {epoch}: loss {total / len(clips):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", help="a folder of .adatok files, or the log of adatok encode --json")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    try:
        train(arguments.files, arguments.epochs)
    except AdatokError as error:
        raise SystemExit(str(error)) from error
