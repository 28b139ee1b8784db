"""Makes small video files with PyAV alone, and looks at them as a player would."""

import io
import struct
from fractions import Fraction

import av
import numpy as np

from adatok_cli.core.media import Frame
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.writer import VideoWriter

GREEN = (32, 192, 64)
CUES = ((200, 600, "Hé ho"), (1200, 500, "Second"))  # start and length in ms, text


def pattern(index, width=96, height=64):
    """Smooth, unlike any turn or mirror image of itself, and different in every frame. [height, width, 3] RGB."""
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    wave = 50 * np.sin(6 * x + 3 * y + index / 2)
    return np.stack([60 + 130 * x + wave, 60 + 130 * y + wave, 128 + wave], axis=-1).astype(np.uint8)


def green(_, width, height):
    return np.full((height, width, 3), GREEN, np.uint8)


def noisy(index, width, height):
    return pattern(index, width, height) ^ np.random.default_rng(index).integers(0, 16, (height, width, 1), np.uint8)


def make_clip(
    path,
    frames=20,
    *,
    codec="libx264",
    size=(96, 64),
    rate=10,
    ticks=None,
    layout="yuv420p",
    draw=pattern,
    convert=None,
    options=None,
    muxer=None,
    extras=(),
    rotation=None,
    fields=None,
    **settings,
):
    """`ticks` are the frames' times in 1/rate. Each of `extras` adds to the file and returns its packets."""
    with av.open(f"file:{path}", "w", container_options=muxer) as output:
        video = output.add_stream(codec, Fraction(rate), options, width=size[0], height=size[1], pix_fmt=layout)
        for name, value in {"thread_count": 1, **settings}.items():
            setattr(video.codec_context, name, value)
        if rotation:
            video.set_display_rotation(*rotation)
        packets = [packet for extra in extras for packet in extra(output)]
        for index, tick in enumerate(ticks or range(frames)):
            picture = av.VideoFrame.from_ndarray(draw(index, *size), "rgb24")
            picture = picture.reformat(format=layout, threads=1, **(convert or {}))
            picture.pts, picture.time_base = tick, 1 / Fraction(rate)
            packets += video.encode(_interlaced(picture, fields) if fields else picture)
        packets += video.encode()
        for packet in sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base):
            if packet.stream is video:
                packet.duration = round(1 / (Fraction(rate) * packet.time_base))
            output.mux(packet)
    return path


def _interlaced(picture, fields):
    graph = av.filter.Graph()
    source = graph.add_buffer(template=picture)
    graph.link_nodes(source, graph.add("setfield", fields), graph.add("buffersink")).configure()
    graph.push(picture)
    return graph.pull()


def tone(codec="aac", *, rate=48000, seconds=2, start=0, layout="mono", language=None, burst=1):
    """Quiet, but for a burst of 0.2 s that comes `burst` seconds after its start."""

    def add(output):
        stream = output.add_stream(codec, rate, layout=layout, bit_rate=64000)
        stream.metadata.update({"language": language} if language else {})
        times = np.arange(round(rate * seconds)) / rate
        wave = np.sin(2 * np.pi * 440 * times) * np.where((times >= burst) & (times < burst + 0.2), 0.8, 0.05)
        sound = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "flt", "mono")
        sound.sample_rate, sound.pts, sound.time_base = rate, round(start * rate), Fraction(1, rate)
        return [packet for packet in stream.encode(sound) + stream.encode() if packet.size]

    return add


def subtitles(codec="subrip", cues=CUES):
    def add(output):
        stream = output.add_mux_stream(codec, time_base=Fraction(1, 1000))
        packets = [av.Packet(text.encode()) for *_, text in cues]
        for packet, (start, length, _) in zip(packets, cues, strict=True):
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = start, start, length
        return packets

    return add


def still(cover):
    """Another video track, of one large picture."""

    def add(output):
        stream = output.add_stream("mjpeg", 1, width=128, height=128, pix_fmt="yuvj420p")
        stream.disposition = av.stream.Disposition.attached_pic if cover else 0
        stream.codec_context.thread_count = 1
        return stream.encode(av.VideoFrame.from_ndarray(pattern(0, 128, 128), "rgb24"))

    return add


def tags(**values):
    return lambda output: output.metadata.update(values) or []


def chapters(*titles):
    """A second each."""
    entries = [
        {"id": index + 1, "start": index, "end": index + 1, "time_base": Fraction(1), "metadata": {"title": title}}
        for index, title in enumerate(titles)
    ]
    return lambda output: output.set_chapters(entries) or []


def remux(source, target, shift_seconds):
    with av.open(str(source)) as before, av.open(str(target), "w") as after:
        streams = [after.add_stream_from_template(stream) for stream in before.streams]
        for packet in before.demux():
            if packet.size:
                shift = round(shift_seconds / packet.time_base)
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                packet.stream = streams[packet.stream.index]
                after.mux(packet)
    return target


def read(source, pixel_format="yuv420", **settings):
    """The reader, closed, and its frames."""
    with VideoReader(source, pixel_format=pixel_format, **settings) as reader:
        return reader, list(reader.frames())


def round_trip(source, suffix=".mp4", *, pixel_format="yuv420", writing=None, **reading):
    """The new file, and the notices of both sides in one string."""
    target = source.with_name(f"{source.name}.out{suffix}")
    with (
        VideoReader(source, pixel_format=pixel_format, **reading) as reader,
        VideoWriter(target, reader.info, suffix=suffix, pixel_format=pixel_format, **(writing or {})) as writer,
    ):
        for item in reader:
            writer.write(item)
    return target, "\n".join(reader.notices + writer.notices)


def pictures(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def times(path):
    return [picture.time for picture in pictures(path)]


def rgb(picture, **conversion):
    if isinstance(picture, Frame):
        return np.stack(picture.planes, axis=-1).astype(float)
    return picture.to_ndarray(format="rgb24", threads=1, **conversion).astype(float)


def assert_shows(frames, indexes, tolerance=4):
    """The frames are these frames of `pattern`."""
    assert len(frames) == len(indexes)
    for frame, index in zip(frames, indexes, strict=True):
        shown = rgb(frame)
        assert np.abs(shown - pattern(index, shown.shape[1], shown.shape[0])).mean() < tolerance


def burst_seconds(path, track=0):
    """When the burst of `tone` is heard, after the first frame."""
    with av.open(str(path)) as container:
        to_floats = av.AudioResampler("fltp")
        for sound in container.decode(audio=track):
            loud = np.flatnonzero(np.abs(to_floats.resample(sound)[0].to_ndarray()).max(axis=0) > 0.3)
            if len(loud):
                return sound.time + loud[0] / sound.sample_rate - times(path)[0]
    raise AssertionError("no burst")


def payloads(path, **selection):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(**selection) if packet.size]


def side_data(path, name, layout):
    return struct.unpack_from(layout, bytes(pictures(path)[0].side_data[name]))


class Unseekable(io.BytesIO):
    def seekable(self):
        return False
