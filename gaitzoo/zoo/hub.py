"""Downloading from, and uploading to, the Hugging Face Hub."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import nn

from gaitzoo.errors import GaitzooError, WeightsError, explain_hub_error, name_some
from gaitzoo.files import read_versioned
from gaitzoo.models.registry import VARIANTS
from gaitzoo.zoo.edits import check_reloads
from gaitzoo.zoo.folder import CARD, CONFIG, FORMAT_VERSION, read_config, save_model
from gaitzoo.zoo.tensors import unwrap

log = logging.getLogger(__name__)

_WEIGHT_FILES = (".bin", ".ckpt", ".gguf", ".h5", ".msgpack", ".pt", ".pth", ".safetensors")


def download(
    repository: str, path: str, revision: str | None = None, *, refresh: bool = True
) -> Path:
    """Return a Hub file's place in the cache. With ``refresh`` off, a cached copy is final."""
    from huggingface_hub import errors, hf_hub_download

    try:
        if not refresh:
            with suppress(errors.LocalEntryNotFoundError):
                return Path(
                    hf_hub_download(repository, path, revision=revision, local_files_only=True)
                )
        return Path(hf_hub_download(repository, path, revision=revision))
    except Exception as error:  # The client passes on its HTTP library's own errors.
        place = f"{repository}@{revision}" if revision else repository
        raise WeightsError(f"cannot get {path} from {place}: {explain_hub_error(error)}") from error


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

    The repository must be private unless you say otherwise, and must hold no other library's
    model. ``revision`` names a branch. A card there that ``save_model`` would keep is kept.
    """
    from huggingface_hub import HfApi, errors

    api = HfApi()
    repository = open_repository(model, repository, private=private, revision=revision)
    with TemporaryDirectory() as folder, _uploading(repository):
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


def open_repository(
    model: nn.Module, repository: str, *, private: bool, revision: str | None = None
) -> str:
    """Create a model's repository if need be, check that it may go there, and return its id."""
    from huggingface_hub import CommitOperationAdd, HfApi

    model, api = unwrap(model), HfApi()
    check_reloads(model)
    model.check_publishable()
    with _uploading(repository):
        repository = api.create_repo(repository, private=private, exist_ok=True).repo_id
        if private and api.model_info(repository).private is False:
            raise WeightsError(
                f"{repository} is public; to publish there, pass private=False or --public"
            )
        # This uploads nothing, and is refused to a token that can only read.
        api.preupload_lfs_files(repository, [CommitOperationAdd(CONFIG, b"{}")])
        if revision:
            api.create_branch(repository, branch=revision, exist_ok=True)
        files = api.list_repo_files(repository, revision=revision)
    if models := [name for name in files if name == CONFIG or name.endswith(_WEIGHT_FILES)]:
        try:
            if CONFIG not in files:
                raise ValueError(f"it has no {CONFIG}")
            read_versioned(download(repository, CONFIG, revision), FORMAT_VERSION)["provenance"]
        except (ValueError, KeyError) as error:
            raise WeightsError(
                f"{repository} holds a model that gaitzoo did not write ({name_some(models)}); "
                "choose another repository"
            ) from error
    return repository


@contextmanager
def _uploading(repository: str) -> Iterator[None]:
    try:
        yield
    except GaitzooError:
        raise
    except Exception as error:  # The client passes on its HTTP library's own errors.
        raise WeightsError(f"cannot write to {repository}: {explain_hub_error(error)}") from error
