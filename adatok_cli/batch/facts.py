"""An .adatok file's summary as plain values, for --json and --csv."""

from typing import Any

from adatok_cli.container.summary import Summary
from adatok_cli.core.declaring import as_given


def summary_facts(summary: Summary) -> dict[str, Any]:
    header = summary.header
    shape = header.info.shape
    return {
        "format_version": summary.format_version,
        "frames": summary.frames,
        "width": shape.width,
        "height": shape.height,
        "bit_depth": shape.bit_depth,
        "frame_rate": float(header.info.frame_rate),
        "duration_seconds": float(summary.duration_seconds),
        "backbone": header.backbone.name,
        "weights_hash": header.backbone.weights_hash,
        "reference": header.coding.reference,
        "exact": header.coding.exact,
        "tau": header.coding.tau,
        "options": as_given(header.options),
        "steps": summary.steps,
        "restarts": summary.restarts,
        "keep_rate": summary.keep_rate,
        "kept_tokens": summary.kept_tokens,
        "total_tokens": summary.total_tokens,
        "bytes": summary.bytes,
        "source_bytes": header.source_bytes or None,
        "bits_per_second": summary.bits_per_second,
        "bits_per_pixel": summary.bits_per_pixel,
        "bytes_by_part": summary.bytes_by_part,
        "tracks": [{"kind": track.kind, "codec": track.codec} for track in header.info.tracks],
        "attachments": [attachment.name for attachment in header.info.attachments],
    }
