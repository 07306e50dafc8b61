"""Weights by address: a folder on a volume, or `s3://BUCKET/PATH`. Every function blocks.

S3 is reached by the usual variables, such as AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from waystate.errors import BadInput, JournalFailure, one_line
from waystate.system.home import make_private

_S3 = "s3://"


def is_remote(address: str) -> bool:
    return address.startswith(_S3)


def checked(address: str) -> str:
    """As it means the same from any working folder."""
    if "://" in address and not (is_remote(address) and address.removeprefix(_S3).partition("/")[0]):
        raise BadInput(
            f"{one_line(address, 100)} is neither a folder nor an address such as s3://BUCKET/PATH"
        )
    return address.rstrip("/") if is_remote(address) else str(Path(address).expanduser().absolute())


def put(source: Path, address: str) -> dict[str, str]:
    """Copy all of a folder's files there. Returns the SHA-256 of each, by its name."""
    files = {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}
    with _store(address, "write", create=True) as store:
        for name, path in files.items():
            store.put(name, path)
    return {name: _sha256(path) for name, path in files.items()}


def get(address: str, files: Mapping[str, str], target: Path) -> None:
    """Copy those files from there. One whose hash is given must have it."""
    with _store(address, "read") as store:
        for name, digest in files.items():
            if ".." in (parts := PurePosixPath(name)).parts or parts.is_absolute():
                raise JournalFailure(f"the weights at {address} name a file outside their folder")
            (path := target / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(store.get(name))
            if digest and _sha256(path) != digest:
                raise JournalFailure(f"{address}/{name} is not the file that the learner stored")


def listed(address: str) -> tuple[list[str], list[str]]:
    """The names of the folders there, and of the files."""
    with _store(address, "read") as store:
        found = store.list_with_delimiter()
    return list(found["common_prefixes"]), [file["path"] for file in found["objects"]]


def remove(address: str) -> None:
    with _store(address, "remove") as store:
        if is_remote(address):
            for page in store.list():
                store.delete([file["path"] for file in page])
        else:
            shutil.rmtree(address)


def to_serve(files: Mapping[str, str]) -> dict[str, str]:
    """Of a version's files, those that a model server needs."""
    return {name: digest for name, digest in files.items() if not name.startswith("optimiser")}


@contextlib.contextmanager
def _store(address: str, verb: str, *, create: bool = False) -> Iterator[Any]:
    from obstore import exceptions, store

    try:
        if is_remote(address := checked(address)):
            # Only an endpoint that the user has written with http:// is without TLS.
            yield store.S3Store.from_url(address, client_options={"timeout": "1h", "allow_http": True})
        else:
            if create:
                make_private(Path(address))
            yield store.LocalStore(address)
    except (exceptions.BaseError, OSError) as error:
        said = one_line(str(error).partition("\n\n")[0], 300)
        raise JournalFailure(f"cannot {verb} the weights at {address}: {said}") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
