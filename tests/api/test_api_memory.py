"""The API refuses what cannot fit, as the commands do."""

import os

import pytest
import torch

from adatok_cli import Codec, export_tokens
from adatok_cli.codec import memory
from adatok_cli.core import headroom
from adatok_cli.core.errors import TooLargeError


def test_encoding_a_tensor_and_exporting_are_refused_where_they_cannot_fit(tmp_path, monkeypatch):
    video = torch.zeros(3, 2, 2048, 2048, dtype=torch.uint8)
    data = Codec().encode(video)
    monkeypatch.setattr(memory, "ledger", memory.Ledger())
    monkeypatch.setattr(headroom, "machine_bytes", lambda: 1 << 20)
    monkeypatch.setattr(headroom, "resident_bytes", lambda: 1 << 20)
    with pytest.raises(TooLargeError, match="to encode"):
        Codec().encode(video)
    with pytest.raises(TooLargeError, match="to decode"):
        export_tokens(data, tmp_path / "a.safetensors")
    assert not os.listdir(tmp_path)
