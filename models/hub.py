"""Files of a Hugging Face repo, which is written OWNER/REPO or OWNER/REPO@REVISION.

The cache comes first: a rerun then needs no network, and gets the same weights.
"""

from pathlib import Path

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from models.errors import ModelError, OutOfReach
from models.names import WEIGHTS_FILES

_CONNECT_SECONDS = 5


def cached_commit(repo: str) -> str | None:
    """The commit whose weights this machine has."""
    file = _cached(repo, *WEIGHTS_FILES)
    return file.parent.name if file else None


def pinned(repo: str) -> str:
    """OWNER/REPO@COMMIT, which always names the same weights. It downloads nothing."""
    commit = cached_commit(repo) or _commit(repo)
    if commit is None:
        raise ModelError(f"hf:{repo} holds neither {' nor '.join(WEIGHTS_FILES)}")
    return f"{_split(repo)[0]}@{commit}"


def find(repo: str, *files: str) -> Path | None:
    """The first of `files` that the repo has."""
    return _cached(repo, *files) or next(filter(None, (_fetch(repo, f) for f in files)), None)


def _split(repo: str) -> tuple[str, str]:
    name, _, revision = repo.partition("@")
    return name, revision or "main"


def _cached(repo: str, *files: str) -> Path | None:
    name, revision = _split(repo)
    found = (try_to_load_from_cache(name, file, revision=revision) for file in files)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def _fetch(repo: str, file: str) -> Path | None:
    name, revision = _split(repo)
    if try_to_load_from_cache(name, file, revision=revision):  # known to be absent
        return None
    # Only a download of "main" tells the cache what main is, which a later sweep needs offline.
    if _commit(name) == revision:
        revision = "main"
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise _failure(repo, error) from error


def _commit(repo: str) -> str | None:
    return next(filter(None, (_ask(repo, file) for file in WEIGHTS_FILES)), None)


def _ask(repo: str, file: str) -> str | None:
    """The commit that has the file. It tries once, where a download would retry for a minute."""
    name, revision = _split(repo)
    timeouts = (_CONNECT_SECONDS, constants.HF_HUB_ETAG_TIMEOUT)
    try:
        url = hf_hub_url(name, file, revision=revision)
        return get_hf_file_metadata(url, timeout=timeouts).commit_hash  # type: ignore[arg-type]
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # its HTTP client's errors pass through, and that client varies
        raise _failure(repo, error) from error


def _failure(repo: str, error: Exception) -> ModelError:
    if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        return ModelError(f"Hugging Face has no {repo}, or not for you without a token")
    cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
    return OutOfReach(f"hf:{repo} is not in this machine's cache, and cannot be fetched: {cause}.")
