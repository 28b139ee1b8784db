"""Size, shape, orientation and colour that change along the way, in videos and in folders of images."""

import gc
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import GREEN, green, make_clip, pattern, pictures, read, rgb, round_trip
from PIL import Image, ImageOps

from adatok_cli.core.errors import VideoError
from adatok_cli.video.reader import VideoReader

EITHER_FORMAT = pytest.mark.parametrize("pixel_format", ["yuv420", "rgb"])
ORIENTATION_TAG = 0x112


def joined(folder, *parts, **shared):
    """A transport stream of three frames for each dict of settings."""
    clips = [
        make_clip(folder / f"{number}.ts", ticks=range(3 * number + 9, 3 * number + 12), **(shared | part))
        for number, part in enumerate(parts)
    ]
    (path := folder / "joined.ts").write_bytes(b"".join(clip.read_bytes() for clip in clips))
    return path


def inside_bars(picture):
    shown = rgb(picture)
    lit = shown.max(axis=-1) > 40
    return shown[lit.any(axis=1)][:, lit.any(axis=0)]


def shapes(path):
    with av.open(str(path)) as container:
        aspect = container.streams.video[0].sample_aspect_ratio or 1
    return [float(aspect * shown.shape[1] / shown.shape[0]) for shown in map(inside_bars, pictures(path))]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(("codec", "options"), [("mpeg2video", {"bf": "2"}), ("libx264", {})])
def test_each_frame_shows_in_its_own_pixel_aspect(tmp_path, codec, options, threads):
    parts = [{"sample_aspect_ratio": aspect} for aspect in (Fraction(32, 27), Fraction(8, 9), Fraction(32, 27))]
    target, notices = round_trip(joined(tmp_path, *parts, codec=codec, options=options), threads=threads)
    assert shapes(target) == pytest.approx([16 / 9] * 3 + [4 / 3] * 3 + [16 / 9] * 3, abs=0.03)
    assert "black bars" in notices


@EITHER_FORMAT
@pytest.mark.parametrize("size", [None, (80, 80), (81, 55)])
def test_a_change_of_shape_gets_bars(tmp_path, size, pixel_format):
    source = joined(tmp_path, {}, {"size": (64, 96)}, {"size": (128, 48)})
    target, _ = round_trip(source, size=size, pixel_format=pixel_format)
    assert shapes(target)[::3] == pytest.approx([3 / 2, 2 / 3, 8 / 3], rel=0.04)


@pytest.mark.parametrize(
    ("settings", "black"),
    [
        ({}, [16, 128, 128]),
        ({"color_range": 2}, [0, 128, 128]),
        ({"layout": "yuv420p10le"}, [64, 512, 512]),
    ],
)
def test_bars_are_black_in_the_frames_own_range_and_depth(tmp_path, settings, black):
    _, frames = read(joined(tmp_path, {}, {"size": (64, 96)}, **settings))
    assert [np.unique(plane[:, :8]).item() for plane in frames[-1].planes] == black


def test_the_size_that_loses_no_detail_is_named(tmp_path):
    source = joined(tmp_path, {"size": (48, 32)}, {"size": (96, 64)}, {"size": (64, 96)})
    assert "--size 140x96 keeps it" in read(source)[0].notices[-1]
    _, frames = read(source, "rgb", size=(140, 96))
    assert inside_bars(frames[-1]).shape[:2] == (96, 62)


@EITHER_FORMAT
def test_a_change_of_matrix_range_or_depth_keeps_the_colours(tmp_path, pixel_format):
    def coded(matrix, tag, value_range=1, **more):
        conversion = {"dst_colorspace": matrix, "dst_color_range": value_range}
        return {"convert": conversion, "colorspace": tag, "color_range": value_range, **more}

    parts = coded("ITU709", 1, 2), coded("ITU601", 6), coded("ITU709", 1, layout="yuv420p10le")
    parts += (coded("BT2020", 9, size=(48, 64)),)
    target, notices = round_trip(joined(tmp_path, *parts, draw=green), pixel_format=pixel_format)
    for picture in pictures(target):
        assert np.abs(rgb(picture)[32, 48] - GREEN).max() < 5
    assert "stored in its 8 bits" in notices


def test_ordinary_video_after_hdr_is_not_shown_at_ten_thousand_nits(tmp_path):
    def white(_, width, height):
        return np.full((height, width, 3), 255, np.uint8)

    hdr = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    ordinary = {"colorspace": 1, "color_primaries": 1, "color_trc": 1}
    _, frames = read(joined(tmp_path, hdr, ordinary, draw=white, layout="yuv420p10le"))
    assert 0.5 < (frames[-1].planes[0].mean() - 64) / 876 < 0.6  # PQ has 100 nits at 0.51, and 203 at 0.58


def test_colours_that_need_dolby_vision_are_refused(tmp_path):
    with pytest.raises(VideoError, match="Dolby Vision"):
        read(make_clip(tmp_path / "a.mkv", 1, codec="ffv1", colorspace=15))


def test_a_turn_between_two_quarters_is_named(tmp_path):
    assert "nearest quarter" in read(make_clip(tmp_path / "a.mp4", 1, rotation=(30,)))[0].notices[0]


@pytest.mark.parametrize("size", [None, (48, 32)])
@pytest.mark.parametrize(("suffix", "first"), [(".jpg", 1), (".jpg", 6), (".png", 3), (".tif", 2), (".webp", 7)])
def test_every_exif_orientation_shows_upright(tmp_path, suffix, first, size):
    (folder := tmp_path / "photos").mkdir()
    upright = []
    for number, orientation in enumerate([first, None, *range(1, 9)]):
        photo = Image.fromarray(pattern(0))
        exif = photo.getexif()
        exif.update({ORIENTATION_TAG: orientation} if orientation else {})
        photo.save(folder / f"{number}{suffix}", exif=exif)
        upright.append(ImageOps.exif_transpose(photo))
    for picture, photo in zip(pictures(round_trip(folder, size=size)[0]), upright, strict=True):
        shown = inside_bars(picture)
        assert np.abs(shown - np.asarray(photo.resize(shown.shape[1::-1]))).mean() < 6
    if not size:
        assert shapes(folder.with_name("photos.out.mp4")) == pytest.approx([p.width / p.height for p in upright], 0.05)


@EITHER_FORMAT
@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_what_transparency_hides_stays_hidden(tmp_path, mode, pixel_format):
    opacity = np.tile(np.repeat(np.array([255, 128, 0], np.uint8), 32), (64, 1))
    (folder := tmp_path / "layers").mkdir()
    Image.fromarray(np.dstack([green(0, 96, 64), opacity])).convert(mode).save(folder / "0.png")
    target, notices = round_trip(folder, size=(48, 32), pixel_format=pixel_format)
    assert np.abs(rgb(pictures(target)[0])[16, 8::16] - np.outer([1, 0.5, 0], GREEN)).max() < 5
    assert "transparency is not kept" in notices


def test_a_transparent_gif_shows_white(tmp_path):
    Image.new("P", (16, 16)).save(tmp_path / "a.gif", transparency=0)
    assert rgb(read(tmp_path / "a.gif", "rgb")[1][0]).min() == 255


def test_images_are_freed_without_the_cycle_collector(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    for number in range(30):
        Image.fromarray(noise).save(tmp_path / f"{number}.bmp")
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        with VideoReader(tmp_path, pixel_format="yuv420") as reader:
            assert sum(1 for _ in reader) == 30
        held_bytes, _ = tracemalloc.get_traced_memory()
        held_objects = sum(type(thing) in (av.VideoFrame, av.VideoStream) for thing in gc.get_objects())
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held_bytes < 5 * noise.nbytes
    assert held_objects < 10
