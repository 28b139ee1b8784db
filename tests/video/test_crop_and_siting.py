"""What only a file's header says about its picture."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import Unseekable, make_clip, pattern, pictures, read, rgb, round_trip
from PIL import Image

from adatok_cli.video.declared import Declared
from adatok_cli.video.geometry import OFFSETS


def add_clean_aperture(path, width, height, across, down):
    """`across` and `down` lead from the frame's centre to the aperture's, in half pixels."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, across, 2, down, 2)
    place = data.rfind(b"moov")
    for name in b"moov trak mdia minf stbl stsd".split():
        place = data.index(name, place)
        struct.pack_into(">I", data, place - 4, struct.unpack_from(">I", data, place - 4)[0] + len(box))
    entry = place + 12
    struct.pack_into(">I", data, entry, struct.unpack_from(">I", data, entry)[0] + len(box))
    data[entry + 86 : entry + 86] = box
    path.write_bytes(data)
    return path


def to_matroska(source):
    """FFmpeg turns the aperture into PixelCrop elements."""
    with av.open(str(source)) as before, av.open(str(target := source.with_suffix(".mkv")), "w") as after:
        stream = after.add_stream_from_template(before.streams.video[0])
        for packet in before.demux():
            if packet.size:
                packet.stream = stream
                after.mux(packet)
    assert b"\x54\xcc" in target.read_bytes()
    return target


@pytest.mark.parametrize("degrees", [0, 90, 180])
@pytest.mark.parametrize("kind", ["mov", "mp4", "mkv", "piped mov", "piped mkv", "qtrle mov"])
def test_a_crop_in_the_container_is_applied_before_the_turn(tmp_path, kind, degrees):
    coded = {"codec": "qtrle", "layout": "rgb24"} if "qtrle" in kind else {}
    source = make_clip(tmp_path / ("a.mp4" if kind == "mp4" else "a.mov"), 2, rotation=(degrees,), **coded)
    add_clean_aperture(source, 60, 40, -22, 12)
    source = to_matroska(source) if "mkv" in kind else source
    _, frames = read(Unseekable(source.read_bytes()) if "piped" in kind else source, "rgb")
    assert np.abs(rgb(frames[1]) - np.rot90(pattern(1)[18:58, 7:67], degrees // 90)).mean() < 3


def test_a_scaled_crop_keeps_its_shape(tmp_path):
    reader, _ = read(add_clean_aperture(make_clip(tmp_path / "a.mov", 1), 64, 32, 0, 0), size=(32, 32))
    assert reader.info.pixel_aspect == 2


def test_a_crop_that_leaves_nothing_is_ignored(tmp_path):
    _, frames = read(add_clean_aperture(make_clip(tmp_path / "a.mov", 1), 200, 0, 0, 0))
    assert frames[0].planes[0].shape == (64, 96)


def ramps(path, siting, rotation=None):
    """U rises by 4 with each pixel across, and V with each pixel down, from 32 at the first."""
    x, y = OFFSETS[siting]
    down, across = np.mgrid[:48:2, :48:2]
    samples = np.concatenate([np.full(48 * 48, 128), 32 + 4 * (across + x).ravel(), 32 + 4 * (down + y).ravel()])
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 10, {"crf": "0", "chroma_sample_location": siting}, width=48, height=48)
        video.set_display_rotation(*(rotation or (0,)))
        output.mux(video.encode(av.VideoFrame.from_ndarray(samples.astype(np.uint8).reshape(72, 48), "yuv420p")))
        output.mux(video.encode())
    return path


def chroma_at_pixels(path):
    """[2, height, width], by the siting that the file declares. Its chroma must be two ramps."""
    with av.open(str(path)) as container:
        x, y = OFFSETS[Declared.of(container.streams.video[0]).chroma_siting]
    (picture,) = pictures(path)
    planes = picture.to_ndarray().ravel()[picture.width * picture.height :].reshape(2, picture.height // 2, -1)
    down, across = (axis[3:-3, 3:-3].ravel() for axis in 2 * np.indices(planes.shape[1:]))
    places = np.stack([np.ones_like(down), down + y, across + x], axis=1)
    fits = np.linalg.lstsq(places, planes[:, 3:-3, 3:-3].reshape(2, -1).T)[0].T
    down, across = np.indices((picture.height, picture.width))
    return np.stack([level + per_row * down + per_column * across for level, per_row, per_column in fits])


RAMPS = 32 + 4 * np.indices((48, 48))[::-1]  # half a pixel's shift is an error of 2


@pytest.mark.parametrize("siting", list(OFFSETS))
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".mp4", None), (".mov", "hevc"), (".mkv", "ffv1"), (".webm", None), (".mp4", "vp9"), (".y4m", None)],
)
def test_colour_stays_in_its_place_in_every_output(tmp_path, siting, suffix, codec):
    source = ramps(tmp_path / "a.mp4", siting)
    assert read(source)[0].info.colour.chroma_siting == siting
    target, _ = round_trip(source, suffix, writing={"codec": codec})
    assert np.abs((chroma_at_pixels(target) - RAMPS).mean(axis=(1, 2))).max() < 0.7


@pytest.mark.parametrize("siting", ["left", "center", "topleft"])
def test_images_are_painted_by_the_siting(tmp_path, siting):
    target, _ = round_trip(ramps(tmp_path / "a.mp4", siting), "")
    red, _, blue = np.asarray(Image.open(target / "000000.png"))[22:27, 22:27].mean(axis=(0, 1))
    assert abs(red - 130.4) < 1.5 and abs(blue - 130.4) < 1.5  # U and V are neutral there; half a pixel costs 3 or 4


@pytest.mark.parametrize("siting", ["left", "center", "topleft"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_colour_stays_in_its_place_through_a_turn(tmp_path, siting, degrees, mirrored):
    target, _ = round_trip(ramps(tmp_path / "a.mp4", siting, (degrees, mirrored)), ".mkv", writing={"codec": "ffv1"})
    expected = np.rot90(RAMPS, degrees // 90, (1, 2))[..., :: -1 if mirrored else 1]
    assert np.abs(chroma_at_pixels(target) - expected).max() < 0.5


def test_colour_stays_in_its_place_through_an_odd_crop(tmp_path):
    source = add_clean_aperture(ramps(tmp_path / "a.mov", "left"), 32, 32, -10, -6)
    target, _ = round_trip(source, ".y4m")
    assert np.abs(chroma_at_pixels(target) - RAMPS[:, 5:37, 3:35]).max() < 0.5


@pytest.mark.parametrize(("name", "codec", "layout"), [("a.avi", "mjpeg", "yuvj420p"), ("a.flv", "flv", "yuv420p")])
def test_a_codec_with_centred_chroma_is_known(tmp_path, name, codec, layout):
    assert read(make_clip(tmp_path / name, 1, codec=codec, layout=layout))[0].info.colour.chroma_siting == "center"


@pytest.mark.parametrize(("codec", "suffix"), [("vp9", ".webm"), ("av1", ".webm"), ("av1", ".mp4"), ("ffv1", ".mkv")])
@pytest.mark.parametrize("aspect", [Fraction(3, 2), Fraction(2, 3)])
def test_the_container_tells_the_pixel_aspect(tmp_path, aspect, codec, suffix):
    source = make_clip(tmp_path / "a.mp4", 1, sample_aspect_ratio=aspect)
    target, notices = round_trip(source, suffix, writing={"codec": codec})
    with av.open(str(target)) as container:
        assert container.streams.video[0].sample_aspect_ratio == aspect
    assert np.abs(rgb(pictures(target)[0]) - pattern(0, 96, 64)).mean() < 4
    assert not notices


def test_ffv1_keeps_its_samples_and_their_aspect(tmp_path):
    source = make_clip(tmp_path / "a.mp4", 1, sample_aspect_ratio=Fraction(32, 27))
    reader, frames = read(round_trip(source, ".mkv", writing={"codec": "ffv1"})[0])
    assert reader.info.pixel_aspect == Fraction(32, 27)
    assert np.array_equal(frames[0].planes[0], read(source)[1][0].planes[0])
