"""Downloads a model's files from Hugging Face, and tells an absent file from a failed request."""

import contextlib
import time
from pathlib import Path

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.process.activity import activity
from sentspace_jax.storage.lfs import refuse_lfs_pointer

# The seconds to wait before each new try of a failed request.
_PAUSES = 0.5, 1, 2
# Two folders in a repository's cache hold an empty COMMIT/FILE for each file that the repository
# lacks. The hub's client writes the first, but only for a 404 with the hub's own headers. Mirrors
# leave those headers out, so we keep our own records in the second.
_CLIENT_RECORDS = ".no_exist"
_OWN_RECORDS = ".sentspace_no_exist"


def download(name: str, revision: str | None, file: str) -> Path:
    """Returns the path of a repository's file in the hub's cache, and downloads it if need be.

    Files are fetched one at a time, because `snapshot_download` needs a listing of the repository,
    which not every mirror serves.

    Args:
        name: The repository, as OWNER/NAME.
        revision: A branch, a tag or a commit, or None for the default branch.
        file: The name of the file.

    Raises:
        InputError: If the file cannot be had. `status_of` gives any HTTP status behind the error.
    """
    with needs_extra("transformers", f"{name} is no folder here, and downloading it"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    try:
        cached = isinstance(try_to_load_from_cache(name, file, revision=revision), str)
        with contextlib.nullcontext() if cached else activity("downloading"):
            path = Path(hf_hub_download(name, file, revision=revision))
    except Exception as error:  # the client also raises the errors of its HTTP library
        raise _refusal(name, file, _reason(error, revision)) from error
    return refuse_lfs_pointer(path)


def has_file(
    name: str, snapshot: Path, file: str, *, trust_records: bool, needs_hub: bool = True
) -> bool:
    """Tells whether a commit on the hub has a file that is not in the local cache.

    Under HF_HUB_OFFLINE the answer is always False.

    Args:
        name: The repository, as OWNER/NAME.
        snapshot: The commit's folder in the hub's cache.
        file: The name of the file.
        trust_records: Whether a recorded 404 is final. Otherwise the hub is asked again, since a
            mirror's 404 may be temporary, and the record counts only if that request fails.
        needs_hub: If False, the file counts as absent when the hub does not serve the model at all,
            as happens without a network. A failure for this file alone is still an error.

    Raises:
        InputError: If the request fails for good, and no earlier 404 is recorded.
    """
    if is_offline():
        return False
    listed = _cached_listing(name, snapshot.name)
    if listed is not None:
        return file in listed
    was_absent = any(
        _record(snapshot, kind, file).exists() for kind in (_CLIENT_RECORDS, _OWN_RECORDS)
    )
    if was_absent and trust_records:
        return False
    pauses = list(_PAUSES)
    while True:
        try:
            return _ask(name, snapshot, file)
        except Exception as error:
            if was_absent:
                return False
            if not needs_hub and not _serves_model(name, snapshot):
                return False
            if not pauses or not _may_be_temporary(error):
                advice = "try again, or set HF_HUB_OFFLINE=1 to use only what is cached"
                reason = f"{_reason(error, snapshot.name)}; {advice}"
                raise _refusal(name, file, reason) from error
        time.sleep(pauses.pop(0))


def is_offline() -> bool:
    """Tells whether the user has chosen to work from the cache alone."""
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def status_of(error: BaseException | None) -> int | None:
    """Returns the HTTP status behind an error, which the client may have wrapped in another."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    return status_of(error.__cause__) if response is None else int(response.status_code)


def _ask(name: str, snapshot: Path, file: str) -> bool:
    """Makes one request for a file's metadata, and records a 404. Other failures are raised."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, file, revision=snapshot.name))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise  # these may be a 404 too, but say nothing about the file
    except Exception as error:
        if status_of(error) != 404:
            raise
        record = _record(snapshot, _OWN_RECORDS, file)
        with contextlib.suppress(OSError):  # the cache may be read-only
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
        return False
    return True


def _serves_model(name: str, snapshot: Path) -> bool:
    with contextlib.suppress(Exception):
        return _ask(name, snapshot, "config.json")
    return False


def _record(snapshot: Path, kind: str, file: str) -> Path:
    """Returns the path of the empty file that records a 404, in the folder named `kind`."""
    return snapshot.parents[1] / kind / snapshot.name / file


def _cached_listing(name: str, commit: str) -> set[str] | None:
    """Returns all of a commit's file names, if `snapshot_download` has left them in the cache."""
    try:
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError
    except ImportError:  # an older client keeps no listings
        return None
    with contextlib.suppress(CachedRepoTreeNotFoundError):
        return {file.path for file in get_cached_repo_tree(name, revision=commit)}
    return None


def _may_be_temporary(error: Exception) -> bool:
    status = status_of(error)
    return status is None or status in (408, 429) or status >= 500


def _refusal(name: str, file: str, reason: str) -> InputError:
    return InputError(
        f"model {name} is no folder here, and its {file} cannot be downloaded from "
        f"Hugging Face: {reason}"
    )


def _reason(error: Exception, revision: str | None) -> str:
    """Says in a user's words why a request failed."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms there, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it is private and HF_TOKEN is not set"
    if status_of(error):
        return f"the server answered {status_of(error)}"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set"
    return " ".join(str(error).split()) or type(error).__name__
