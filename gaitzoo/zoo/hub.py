"""Downloading from, and uploading to, the Hugging Face Hub."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import nn

from gaitzoo.errors import WeightsError, explain
from gaitzoo.models import SilLang
from gaitzoo.models.registry import VARIANTS
from gaitzoo.zoo.folder import CARD, CONFIG, read_config, save_model
from gaitzoo.zoo.tensors import unwrap

log = logging.getLogger(__name__)


def download(
    repository: str, path: str, revision: str | None = None, *, refresh: bool = True
) -> Path:
    """Return a Hub file's place in the cache. With ``refresh`` off, a cached copy is final."""
    from huggingface_hub import errors, hf_hub_download

    causes = {
        errors.GatedRepoError: "the repository is gated; accept its terms and run `hf auth login`",
        errors.RepositoryNotFoundError: "no such repository, or it is private: run `hf auth login`",
        errors.RevisionNotFoundError: f"it has no revision {revision!r}",
        errors.LocalEntryNotFoundError: "it is not cached, and the Hub is offline or refused it",
        errors.EntryNotFoundError: "the repository has no such file",
        errors.HFValidationError: "a Hub id looks like org/name",
    }
    try:
        if not refresh:
            with suppress(errors.LocalEntryNotFoundError):
                return Path(
                    hf_hub_download(repository, path, revision=revision, local_files_only=True)
                )
        return Path(hf_hub_download(repository, path, revision=revision))
    except (OSError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        cause = next(
            (text for kind, text in causes.items() if isinstance(error, kind)), explain(error)
        )
        raise WeightsError(f"cannot get {path} from {repository}: {cause}") from error


def push_to_hub(
    model: nn.Module,
    repository: str,
    *,
    private: bool = True,
    revision: str | None = None,
    trained_on: str | None = None,
    licence: str | None = None,
    scores: Mapping[str, float] | None = None,
) -> str:
    """Upload what ``save_model`` writes, in one commit, and return that commit's hash.

    A new repository is private unless you say otherwise, and ``revision`` names a branch. A card
    there that ``save_model`` would keep is kept.
    """
    from huggingface_hub import HfApi, errors

    repository = open_repository(model, repository, private=private)
    api = HfApi()
    if revision:
        api.create_branch(repository, branch=revision, exist_ok=True)
    with TemporaryDirectory() as folder:
        with suppress(errors.RemoteEntryNotFoundError):
            shutil.copyfile(
                api.hf_hub_download(repository, CARD, revision=revision), Path(folder, CARD)
            )
        save_model(model, folder, trained_on=trained_on, licence=licence, scores=scores)
        trained_on = read_config(Path(folder, CONFIG))[2].trained_on
        named = VARIANTS.get(repository.rpartition("/")[2])
        if named and named.dataset not in (None, trained_on):
            log.warning(
                "%s is named after %s, but these weights record trained_on=%r; "
                "pretrained=True will refuse them", repository, named.dataset, trained_on,
            )  # fmt: skip
        commit = api.upload_folder(
            repo_id=repository,
            folder_path=folder,
            revision=revision,
            commit_message="Upload weights",
        )
    return commit.oid


def open_repository(model: nn.Module, repository: str, *, private: bool) -> str:
    """Create the repository for a model if need be, and return its full id."""
    from huggingface_hub import create_repo

    model = unwrap(model)
    if isinstance(model, SilLang) and Path(model.config.language_model).is_absolute():
        raise WeightsError(
            "this model names its language model by a local folder, which others cannot load; "
            "load it again with language_model='<its Hub id>' before publishing it"
        )
    try:
        return create_repo(repository, private=private, exist_ok=True).repo_id
    except Exception as error:  # The client passes on its HTTP library's own errors.
        raise WeightsError(
            f"cannot create {repository}; try `hf auth login`: {explain(error)}"
        ) from error
