"""The work of `compare` on one file, or on one source of an archive."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from adatok_cli.batch.declined import Declined, reason
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.codec.needs import require_to_compare
from adatok_cli.comparison import Comparison, compare
from adatok_cli.comparison.proof import prove
from adatok_cli.core.errors import VideoError
from adatok_cli.core.settings import DecodeSettings, Gates
from adatok_cli.core.threads import Progress, thread_count


def compare_file(source: str, name: str, progress: Progress, *, settings: DecodeSettings, gates: Gates) -> Outcome:
    _require_memory(Path(source), Path(name), settings, gates)
    found = compare(Path(source), Path(name), settings, vmaf=gates.vmaf, progress=progress)
    shortfall = _shortfall(found, gates)
    return Outcome(name, "error" if shortfall else "ok", {"source": source, **_facts(found)}, found.notices, shortfall)


def prove_job(job: Job, progress: Progress, *, settings: DecodeSettings, gates: Gates) -> Outcome:
    source, file = Path(job.folder, job.input), Path(job.folder, job.output)
    if not source.exists():
        raise VideoError("does not exist; check the name")
    _require_memory(source, file, settings, gates)
    proof = prove(source, file, settings, vmaf=gates.vmaf, progress=progress)
    # A file of an earlier source may still lie where encode has since declined to replace it.
    if proof.fault in ("missing", "other source") and (note := Declined.read(source, file)):
        why = {"reason": reason(note.max_percent), "source_bytes": note.source_bytes}
        return Outcome(job.input, "declined", {"passed": False, "verdict": "keep", **why})
    verdict: str = proof.fault or "passed"
    error = proof.reason
    if not error and proof.comparison and (error := _shortfall(proof.comparison, gates)):
        verdict = "under a gate"
    facts = {"passed": not error, "verdict": verdict, "output": job.output, "not_kept": list(proof.not_kept)}
    facts |= _facts(proof.comparison) if proof.comparison else {}
    return Outcome(job.input, "error" if error else "ok", facts, error=error and f"{job.output} {error}")


def _require_memory(source: Path, file: Path, settings: DecodeSettings, gates: Gates) -> None:
    require_to_compare(source, file, thread_count(settings.threads), networks=settings.runs_lit, vmaf=gates.vmaf)


def _facts(found: Comparison) -> dict[str, Any]:
    return {name: value for name, value in asdict(found).items() if name != "notices"}


def _shortfall(found: Comparison, gates: Gates) -> str | None:
    if gates.min_vmaf is not None and found.vmaf is None:
        return "has no VMAF, which needs libvmaf and frames of 48 pixels a side; use --min-psnr"
    under = []
    if gates.min_vmaf is not None and found.vmaf is not None and found.vmaf < gates.min_vmaf:
        under.append(f"a VMAF of {found.vmaf:.2f}, under {gates.min_vmaf:g}")
    if gates.min_psnr_db is not None and found.psnr_db < gates.min_psnr_db:
        under.append(f"a PSNR of {found.psnr_db:.2f} dB, under {gates.min_psnr_db:g}")
    return f"has {', and '.join(under)}; encode it at a higher quality" if under else None
