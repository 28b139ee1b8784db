"""Files from the Hugging Face hub, by way of its local cache."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from adatok_cli.core.errors import WeightsError

USE_A_COPY = "or pass --backbone with the path of a local copy"


def fetch_folder(repository: str, layouts: Sequence[Sequence[str]]) -> Path:
    """The local folder that holds the files of the first layout that the repository has.

    Files that are already cached cost no request, so a machine without a network works once it has them.
    """
    for names in layouts:
        cached = [try_to_load_from_cache(repository, name) for name in names]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
    for names in layouts:
        try:
            paths = [hf_hub_download(repository, name) for name in names]
        except errors.RemoteEntryNotFoundError:
            continue
        except (OSError, errors.HTTPError) as error:
            raise WeightsError(f"cannot download {repository}: {_cause_and_remedy(repository, error)}") from error
        return Path(paths[0]).parent
    raise WeightsError(f"{repository} has no {' and '.join(layouts[-1])}; check the name, {USE_A_COPY}")


def _cause_and_remedy(repository: str, error: Exception) -> str:
    # The hub's client reports a refusal of its first request as a missing cache entry, with the refusal as its cause.
    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    if isinstance(answer, errors.GatedRepoError):
        return f"it is gated; accept its terms at huggingface.co/{repository} and run `hf auth login`, {USE_A_COPY}"
    if isinstance(answer, errors.RepositoryNotFoundError):
        return f"no such public model or local folder; check the name, run `hf auth login`, {USE_A_COPY}"
    if isinstance(answer, errors.HfHubHTTPError):
        status = answer.response.status_code
        return f"the hub refused with HTTP {status}; run `hf auth login`, try again later, {USE_A_COPY}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; set HF_HOME to a writable folder with room for it, {USE_A_COPY}"
    return f"the hub is out of reach and it is not cached; go online and unset HF_HUB_OFFLINE, {USE_A_COPY}"
