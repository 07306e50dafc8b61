"""Copying a run into a folder that can serve as WAYSTATE_HOME. The records are kept as they were written."""

from collections.abc import Sequence
from pathlib import Path

from waystate import journal, output
from waystate.errors import BadInput
from waystate.exporting import Exported
from waystate.journal.files import SUMMARIES, FileJournal, delimited
from waystate.journal.jetstream import StreamJournal
from waystate.stores import Stores


async def copy(stores: Stores, names: Sequence[str], root: Path | None) -> Exported:
    """The episodes that have stopped. Doing it again adds to the copy, and takes nothing from it."""
    found = [journal.parse_id(await stores.resolve(name)) for name in names]
    for run_id, index in found:
        if index is not None:
            raise BadInput(f"an archive holds whole runs; give {run_id}")
        if not root and not (stores.bus and await StreamJournal(stores.bus).has(run_id)):
            raise BadInput(f"{run_id} is in files already; to copy it elsewhere, pass --out")
    done = Exported()
    for run_id, _ in found:
        await _copy_run(stores, run_id, FileJournal(root and root.expanduser()).folder(run_id), done)
    return done


async def _copy_run(stores: Stores, run_id: str, folder: Path, done: Exported) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {folder}: {error.strerror}") from None
    with output.replacing(folder / SUMMARIES) as draft, draft.open("wb") as summaries:
        async for stored in stores.episodes(run_id):
            path = folder / f"{stored.summary.index}.pb"
            if stored.records or not path.exists():
                with output.replacing(path) as file:
                    file.write_bytes(delimited(stored.records or [journal.tombstone(1)]))
                done.pruned += not stored.records
            summaries.write(stored.summary.model_dump_json().encode() + b"\n")
            done.episodes += 1
