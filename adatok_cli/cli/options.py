"""Options that several commands share."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from adatok_cli.cli import values


def _in_panel(panel: str) -> Any:
    return lambda *names, **details: Option(*names, rich_help_panel=panel, show_default=False, **details)


coding_option = _in_panel("Coding")
decoding_option = _in_panel("Decoding")
target_option = _in_panel("Target (give one, and tau is found for it)")
part_option = _in_panel("Part of the video")
batch_option = _in_panel("Batches")

TokenFiles = Annotated[list[str] | None, Argument(metavar="FILE", help=".adatok files, or - for stdin.")]
Json = Annotated[bool, Option("--json", help="Print results on stdout as JSON, one object a line.")]
Force = Annotated[bool, Option("-f", "--force", help="Replace outputs that exist. An input is never replaced.")]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Print no progress or summary; notices and errors still show.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where networks run.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Threads in all.", show_default="the usable cores")]

Backbone = Annotated[
    str, coding_option(metavar="NAME", help="lite (default), sd-vae, cosmos, omni, or a diffusers hub id or folder.")
]
FileBackbone = Annotated[
    str | None,
    decoding_option("--backbone", metavar="NAME", help="The model's folder or hub id, for a file made with one."),
]
Fill = Annotated[Literal["lit", "copy"], decoding_option(help="Inpaint dropped tokens (default), or copy them.")]
Fast = Annotated[bool, decoding_option("--fast", help="Run none of adatok's networks.")]
Lit = Annotated[str | None, decoding_option(metavar="small|paper|FILE", help="Which inpainting transformer to use.")]
Reference = Annotated[
    Literal["motion", "last-kept"] | None,
    coding_option(help="What a token is compared with. Default: motion for lite, else last-kept."),
]
Exact = Annotated[bool, coding_option("--exact", help="The paper to the letter: last-kept, float16, no quantiser.")]
Restart = Annotated[
    float | None,
    coding_option(
        parser=values.parse_restart, metavar="SECONDS|never", help="Time between seek points. Default: 10 seconds."
    ),
]

KeepRate = Annotated[
    float | None, target_option(parser=values.parse_keep_rate, metavar="R", help="Share of tokens kept: 0.4 or 40%.")
]
Psnr = Annotated[float | None, target_option(metavar="DB", help="Quality of the decoded frames.")]
Bitrate = Annotated[
    float | None,
    target_option(parser=values.parse_bitrate, metavar="RATE", help="Bits a second, with sound: 800k, 2M."),
]

Start = Annotated[
    float | None, part_option(parser=values.parse_time, metavar="TIME", help="Begin here: seconds, or 1:02:30.")
]
Duration = Annotated[
    float | None, part_option(parser=values.parse_duration, metavar="TIME", help="Stop after this long.")
]
Size = Annotated[Any, part_option(parser=values.parse_size, metavar="WxH", help="Scale frames to this size.")]
Fps = Annotated[
    Fraction | None,
    part_option(parser=values.parse_fps, metavar="RATE", help="Resample a video, or time a folder of images."),
]
NoAudio = Annotated[bool, part_option("--no-audio", help="Leave out the sound.")]
Salvage = Annotated[bool, part_option("--salvage", help="Keep what is readable of a damaged input; report the rest.")]

OutputDir = Annotated[Path | None, batch_option(metavar="DIR", help="Write under DIR, mirroring each input's path.")]
Filelist = Annotated[
    Path | None, batch_option(metavar="FILE", help="Read more inputs from FILE, one a line; - is stdin.")
]
Recursive = Annotated[bool, batch_option("-r", "--recursive", help="Look for inputs in folders and below.")]
SkipExisting = Annotated[
    bool, batch_option("--skip-existing", help="Skip complete outputs of the same source and settings.")
]
Jobs = Annotated[int, batch_option("-j", "--jobs", min=1, metavar="N", help="Files at once, sharing --threads.")]
Shard = Annotated[Any, batch_option(parser=values.parse_shard, metavar="I/N", help="Do share I (from 0) of N.")]
Scheduler = Annotated[str | None, batch_option(metavar="ADDRESS", help="Run the files on this Dask cluster.")]
