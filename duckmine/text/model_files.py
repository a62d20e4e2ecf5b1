"""Finds an embedding model's files, in a folder or in the hub's cache, as far as the database lets a query read them.

Only the graph, its weights and JSON files are ever fetched or read.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError

GRAPHS = ("onnx/model.onnx", "model.onnx")
SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
)
EXAMPLE = "'Xenova/all-MiniLM-L6-v2'"
_WEIGHTS = [f"{graph}[._]data*" for graph in GRAPHS]
_FILES = [*GRAPHS, *_WEIGHTS, "tokenizer.json", *SETTINGS]


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")


def require_libraries() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report to its maker, from the import on
    try:
        import huggingface_hub  # noqa: F401
        import onnxruntime  # noqa: F401
        from tokenizers import CompiledTokenizer  # noqa: F401  # since version 1
    except ImportError:
        raise UserError(
            "it needs more packages; run pip install 'huggingface_hub>=2' onnxruntime 'tokenizers>=1'"
        ) from None


def graph_in(folder: Path) -> Path | None:
    return next((folder / each for each in GRAPHS if (folder / each).is_file()), None)


def place_of(name: str, database: Database) -> Path | HubModel:
    """The model's folder, or else what has yet to be downloaded. It refuses what the query may not read or fetch."""
    require_libraries()
    folder = Path(os.path.abspath(os.path.expanduser(name)))
    may_look = database.may_read([str(folder / "tokenizer.json")])  # even that it exists would be a secret
    if not (may_look and folder.is_dir()):
        if name.startswith((".", "/", "~")) or os.path.isabs(name):
            raise (
                UserError(f"model names the folder {name!r}, which does not exist; correct it")
                if may_look
                else _forbidden(name)
            )
        model = HubModel(name)
        if not database.may_read([str(model.pin)]):
            raise _forbidden(name)
        if (kept := model.kept_folder()) is None:
            if not database.has_external_access:
                raise _forbidden(name)
            return model
        folder = kept
    if not database.may_read(
        [str(file) for pattern in _FILES for file in folder.glob(pattern)] or [str(folder / "tokenizer.json")]
    ):
        raise _forbidden(name)  # a link leads out of the folders that are allowed
    return folder


def _forbidden(name: str) -> UserError:
    return UserError(
        f"this connection may not read or fetch the model {name!r}; "
        "put a copy in one of its allowed_directories, or embed beforehand"
    )


class HubModel:
    """`owner/model` or `owner/model@revision`. Other weights would not match the vectors that users keep, so the first
    revision that was whole in the hub's cache is pinned there, under a name of duckmine's own.
    """

    def __init__(self, name: str) -> None:
        from huggingface_hub import constants

        self.name = name
        self._repository, _, self._revision = name.partition("@")
        folder_name = "--".join(quote(part, safe="") for part in ["models", *self._repository.split("/")])
        self._cache = Path(constants.HF_HUB_CACHE).expanduser().resolve() / folder_name
        self.pin = self._cache / "refs" / f"duckmine-{quote(self._revision or 'first', safe='')}"

    def _pinned_commit(self) -> str | None:
        return self.pin.read_text("utf-8") if self.pin.is_file() else None

    def kept_folder(self) -> Path | None:
        commit = self._pinned_commit()
        return self._cache / "snapshots" / commit if commit and graph_in(self._cache / "snapshots" / commit) else None

    def _oldest_commit(self) -> str | None:
        """That of the first graph in the cache, from which vectors may have been made before there was a pin."""
        graphs = [
            (graph.lstat().st_mtime, each.name) for each in self._cache.glob("snapshots/*") if (graph := graph_in(each))
        ]
        return min(graphs)[1] if graphs else None

    def download(self) -> Path:
        """Fetches the files that the cache lacks."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import GatedRepoError

        revision = self._pinned_commit() or self._revision or self._oldest_commit()
        try:
            folder = Path(snapshot_download(self._repository, revision=revision, allow_patterns=_FILES))
            if not (self._cache / "trees" / f"{folder.name}.json").is_file():
                raise OSError("the hub does not answer, and the copy in its cache may lack some files")
        except GatedRepoError:
            raise UserError(
                f"model {self.name!r} is gated, and you have no access yet; "
                "ask for it on the model's page, and set HF_TOKEN to a token of that account"
            ) from None
        except Exception as error:  # the hub's client has errors of many families
            raise UserError(
                f"model {self.name!r} is no folder, and the Hugging Face hub did not give it ({first_line(error)}); "
                f"check the name, such as {EXAMPLE}, and the network, or name a folder with a copy"
            ) from None
        with suppress(OSError):  # nor can another program change a cache that is read-only
            self.pin.parent.mkdir(exist_ok=True)
            self.pin.write_text(folder.name, "utf-8")
        return folder
