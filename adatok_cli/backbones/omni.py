"""OmniTokenizer's VAE from its official Lightning checkpoint."""

from pathlib import Path

from adatok_cli.backbones.checkpoint import count_numbered, fill, open_checkpoint, rename, shape_of
from adatok_cli.backbones.omni_network import FRAME_STRIDE, PIXEL_STRIDE, WINDOW, OmniNetwork, OmniSize
from adatok_cli.backbones.pretrained import Autoencoder, hash_weights
from adatok_cli.backbones.tiles import Tiles
from adatok_cli.backbones.windows import Windows
from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.errors import WeightsError

FILE = "imagenet_k600_vae.ckpt"
TAU, STEP_PER_TAU = 1.2, 0.1  # the paper's tau
# It was trained on single frames and on clips of 17, and on squares around 256 pixels.
WINDOWS = Windows(5, warm_up=2, fade=1, multiple=4)
TILES = Tiles(256 // PIXEL_STRIDE, square_multiple=WINDOW)

PARTS = tuple(f"state_dict.{part}." for part in ("encoder", "decoder", "pre_vq_conv", "post_vq_conv"))
# Settings that no tensor shows. Released checkpoints spell "causal" as "casual".
SETTINGS = {
    "spatial_pos": "rope",
    "causal_in_peg": True,
    "casual_in_peg": True,
    "causal_in_temporal_transformer": True,
    "casual_in_temporal_transformer": True,
}
RENAMES = (
    (r"^state_dict\.", ""),
    (r"^pre_vq_conv\.1", "to_latents"),
    (r"^post_vq_conv\.1", "from_latents"),
    (r"^encoder\.to_patch_emb_first_frame", "embed_first"),
    (r"^encoder\.to_patch_emb", "embed_rest"),
    (r"^(embed_\w+)\.(\d)", lambda layer: f"{layer[1]}.{int(layer[2]) - 1}"),
    (r"^decoder\.to_pixels_first_frame\.0", "draw_first"),
    (r"^decoder\.to_pixels\.0", "draw_rest"),
    (r"^(encoder|decoder)\.\w+_(spatial|temporal)_transformer", r"\1_\2"),
    (r"(layers\.\d+)\.0\.dsconv", r"\1.position"),
    (r"(layers\.\d+)\.1\.", r"\1.attention."),
    (r"(layers\.\d+)\.3\.0", r"\1.feed_norm"),
    (r"(layers\.\d+)\.3\.1", r"\1.feed_in"),
    (r"(layers\.\d+)\.3\.4", r"\1.feed_out"),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
)
UNUSED = r"\.context_norm\.|\.spatial_rel_pos_bias\."  # built upstream, and never applied


def load(path: Path) -> Autoencoder:
    with open_checkpoint(path) as checkpoint:
        tensors = rename(checkpoint.tensors(PARTS), RENAMES)
    for setting, value in SETTINGS.items():
        if checkpoint.values.get(f"hyper_parameters.args.{setting}", value) != value:
            raise WeightsError(f"{path} was trained with another {setting} than the release; use {FILE}")
    width, channels = shape_of(path, tensors, "from_latents.weight")
    if shape_of(path, tensors, "to_latents.weight")[0] != 2 * channels:
        raise WeightsError(f"{path} is a discrete tokeniser; use a checkpoint whose name ends in _vae.ckpt")
    size = OmniSize(
        width=width,
        head_width=shape_of(path, tensors, "encoder_temporal.layers.0.attention.q_scale")[0],
        feed_width=shape_of(path, tensors, "encoder_temporal.layers.0.feed_out.weight")[1],
        depth=count_numbered(tensors, "encoder_temporal.layers"),
        channels=channels,
    )
    network = OmniNetwork(size)
    fill(network, path, tensors, UNUSED)
    spec = BackboneSpec("omni", channels, FRAME_STRIDE, PIXEL_STRIDE, "rgb", TAU, STEP_PER_TAU, hash_weights(network))
    return Autoencoder(spec, network, network.encode, network.decode, WINDOWS, WINDOWS, TILES)
