"""The tar archives in which files enter a sandbox."""

import io
import posixpath
import tarfile
from pathlib import Path, PurePosixPath

from waystate.errors import BadInput


def of_host(source: Path, name: str, most: int) -> bytes:
    """A file under `name`, or what is in a folder. A link in that stays a link, so it brings in nothing else."""

    def measured(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if data.tell() + member.size > most:
            raise BadInput(
                f"{source} does not fit in the sandbox; raise its disk_mb, or list it in its mounts"
            )
        return member

    # The folder itself is left out, since one that is there already must keep its permissions.
    parts = {part.name: part for part in source.iterdir()} if source.is_dir() else {name: source.resolve()}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for inside, part in parts.items():
            archive.add(part, inside, filter=measured)
    return data.getvalue()


def only(name: str, archive: bytes) -> bytes:
    """Of an archive that an agent may have made, the file or folder `name`, with no link that could lead out of it."""

    def is_within(path: str) -> bool:
        return PurePosixPath(path).parts[:1] == (name,) and ".." not in PurePosixPath(path).parts

    def is_harmless(member: tarfile.TarInfo) -> bool:
        if member.issym():
            # After another link, `..` need not lead where it seems to, so it may only come first.
            target = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
            return is_within(target) and posixpath.normpath(member.linkname) == member.linkname.removeprefix(
                "./"
            )
        if member.islnk():
            return member.linkname in files
        return member.isdir() or (member.isfile() and not member.issparse())

    seen, files, folders, data = set[str](), set[str](), {""}, io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as given,
        tarfile.open(fileobj=data, mode="w") as made,
    ):
        for member in given:
            is_placed = is_within(member.name) and posixpath.dirname(member.name) in folders
            if is_placed and member.name not in seen and is_harmless(member):
                member.mode &= 0o777
                made.addfile(member, given.extractfile(member) if member.isfile() else None)
                seen.add(member.name)
                if not member.issym():
                    (folders if member.isdir() else files).add(member.name)
    return data.getvalue()
