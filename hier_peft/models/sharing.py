"""Push a saved folder to the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, RepoUrl
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from hier_peft import USER_AGENT
from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path
from hier_peft.common.terminal import note
from hier_peft.models.public_files import RECORDS, public_files


def push_folder(folder: PathLike, repo_id: str, *, private: bool | None = None, token: str | None = None) -> str:
    """Upload the weights, configs, tokenizer and card of a saved adapter, model or checkpoint, and list what is sent.

    Nothing else in the folder is uploaded, and local paths are taken out of what is.

    Args:
        folder: What training saved.
        repo_id: The repository on the hub, which is made if need be.
        private: Whether a new repository is private. By default the hub decides. If true, one that is already
            public is refused.
        token: By default, the one of `hf auth login`.

    Returns:
        The repository's URL.

    Example:
        >>> url = hier_peft.push_folder("runs/mine", "your-name/your-prover", private=True)
    """
    folder = as_path(folder)
    if not folder.is_dir():
        raise HierPeftError(f"{folder} is not a folder.")
    HierarchyConfig.from_pretrained(folder)
    if not public_files(folder, repo_id):
        raise HierPeftError(f"{folder} has no weights. Push a finished run, or one of its checkpoints.")
    repository = open_repository(repo_id, private, token)
    upload_model(folder, repository.repo_id, token)
    return str(repository)


def open_repository(repo_id: str, private: bool | None, token: str | None = None) -> RepoUrl:
    with _hub(repo_id, token) as api:
        repository = api.create_repo(repo_id, private=private, exist_ok=True)
        # Asking the hub for a private repository leaves one that exists as it is.
        is_exposed = private and not api.model_info(repository.repo_id).private
    if is_exposed:
        raise HierPeftError(
            f"{repo_id} exists and is public, so nothing was uploaded. Make it private in its settings on the hub, "
            "or choose another name."
        )
    return repository


def upload_model(folder: Path, repo_id: str, token: str | None = None, revision: str | None = None) -> None:
    """In one commit. A folder with no weights, as a sharded checkpoint is, sends nothing."""
    if files := public_files(folder, repo_id):
        note(f"Sending {folder} to {repo_id}: {', '.join(files)}.")
        with _hub(repo_id, token) as api:
            # A record of ours from an earlier push would say how to load these weights, and wrongly.
            stale = set(RECORDS).intersection(api.list_repo_files(repo_id, revision=revision)) - files.keys()
            operations: list[CommitOperation] = [CommitOperationDelete(name) for name in stale]
            operations += [CommitOperationAdd(name, content) for name, content in files.items()]
            api.create_commit(repo_id, operations, commit_message="Upload with hier_peft", revision=revision)


@contextmanager
def _hub(repo_id: str, token: str | None) -> Iterator[HfApi]:
    try:
        yield HfApi(token=token, user_agent=USER_AGENT)
    except HFValidationError as error:
        raise HierPeftError(str(error)) from error
    except HfHubHTTPError as error:
        raise HierPeftError(f"The hub refused {repo_id}. Have you run `hf auth login`? {error}") from error
