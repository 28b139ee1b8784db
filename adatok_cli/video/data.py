"""Data tracks, such as a camera's sensor readings. FFmpeg writes only GoPro's, and only to MP4 and QuickTime."""

import struct
from collections.abc import Sequence
from io import BytesIO
from typing import BinaryIO

import av
from av.container import OutputContainer
from av.stream import Stream

GOPRO = "gpmd"
# Like GoPro's, these need no description but their name. So they are written as that, and then renamed.
RENAMEABLE = {"camm", "djmd", "dbgi", "rtmd", "CTMD", "fdsc"}

_NUT_STREAM_MARK = bytes.fromhex("4e5311405bf2f9db")
_GOPRO_ENTRY = b"stsd\0\0\0\0\0\0\0\1\0\0\0\x14gpmd"


def code_of(stream: Stream) -> str:
    """The four characters that name its format in the container, if any. PyAV shows them only by writing them."""
    file = BytesIO()
    try:
        with av.open(file, "w", "nut") as output:
            output.add_stream_from_template(stream)
            output.start_encoding()
    except (ValueError, av.FFmpegError):
        return ""
    header = file.getvalue().partition(_NUT_STREAM_MARK)[2]
    code = header.partition(b"\0\3\4")[2][:4].decode("latin-1")  # after stream 0, the class of data and the length
    return code if code.isascii() and code.isprintable() else ""


def add_data_stream(output: OutputContainer) -> Stream:
    """One of GoPro's. QuickTime takes the name only from a stream that has it, and MP4 gives it to any."""
    file, packet = BytesIO(), av.Packet(b"data")
    with av.open(file, "w", "mp4") as sample:
        packet.stream, packet.pts, packet.dts = sample.add_mux_stream("bin_data"), 0, 0
        sample.mux(packet)
    with av.open(BytesIO(file.getvalue()), "r", "mp4") as template:
        stream = output.add_stream_from_template(template.streams[0])
    stream.metadata.clear()
    return stream


def rename_data_streams(file: BinaryIO, codes: Sequence[str]) -> None:
    """In a finished file, give the streams that `add_data_stream` made their own names, in order."""
    place = 0
    while True:
        file.seek(place)
        size, name, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if name == b"moov" or not size:
            break
        place += long_size if size == 1 else size
    file.seek(place)
    index, at = file.read(size), 0
    for code in codes:
        at = index.index(_GOPRO_ENTRY, at) + len(_GOPRO_ENTRY)
        file.seek(place + at - len(GOPRO))
        file.write(code.encode())
