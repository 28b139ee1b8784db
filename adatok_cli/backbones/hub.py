"""Files from the Hugging Face hub, by way of its local cache."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from adatok_cli.core.errors import WeightsError


def fetch_folder(repository: str, layouts: Sequence[Sequence[str]], option: str = "--backbone") -> Path:
    """The local folder that holds the files of the first layout that the repository has.

    Files that are already cached cost no request, so a machine without a network works once it has them.
    """
    use_a_copy = f"or pass {option} with the path of a local copy"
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
            advice = _cause_and_remedy(repository, error)
            raise WeightsError(f"cannot download {repository}: {advice}, {use_a_copy}") from error
        return Path(paths[0]).parent
    raise WeightsError(f"{repository} has no {' and '.join(layouts[-1])}; check the name, {use_a_copy}")


def _cause_and_remedy(repository: str, error: Exception) -> str:
    # The hub's client reports a refusal of its first request as a missing cache entry, with the refusal as its cause.
    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    if isinstance(answer, errors.GatedRepoError):
        return f"it is gated; accept its terms at huggingface.co/{repository} and run `hf auth login`"
    if isinstance(answer, errors.RepositoryNotFoundError):
        return "no such public model or local folder; check the name, run `hf auth login`"
    if isinstance(answer, errors.HfHubHTTPError):
        status = answer.response.status_code
        return f"the hub refused with HTTP {status}; run `hf auth login`, try again later"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; set HF_HOME to a writable folder with room for it"
    return "the hub is out of reach and it is not cached; go online and unset HF_HUB_OFFLINE"
