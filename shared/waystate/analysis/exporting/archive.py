"""Copying a run into a folder that can serve as WAYSTATE_HOME. The records are kept as they were written."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from waystate import journal
from waystate.analysis.exporting import Exported
from waystate.errors import BadInput
from waystate.journal.attempts import has_stopped
from waystate.journal.files import SPEC, SUMMARIES, FileJournal, delimited
from waystate.journal.jetstream import StreamJournal
from waystate.journal.stores import BEGUN, STOPPED, Stores
from waystate.system import output
from waystate.system.home import make_private, writing


async def copy(stores: Stores, names: Sequence[str], root: Path | None) -> Exported:
    """Doing it again adds to the copy, and takes nothing from it."""
    found = [journal.parse_id(await stores.resolve(name)) for name in names]
    for run_id, index in found:
        if index is not None:
            raise BadInput(f"an archive holds whole runs; give {run_id}")
        if not root and not (stores.bus and await StreamJournal(stores.bus).has(run_id)):
            raise BadInput(f"{run_id} is in files already; to copy it elsewhere, pass --out")
    done = Exported()
    for run_id, _ in found:
        await _copy_run(stores, run_id, FileJournal(root and root.expanduser()), done)
    return done


async def _copy_run(stores: Stores, run_id: str, files: FileJournal, done: Exported) -> None:
    folder = files.folder(run_id)
    try:
        make_private(folder)
    except OSError as error:
        raise BadInput(f"cannot write {folder}: {error.strerror}") from None
    if not await files.spec(run_id) and (spec := await stores.spec(run_id)):
        with output.replacing(folder / SPEC) as draft:
            draft.write_text(spec.model_dump_json(), encoding="utf-8")
    if (entry := await stores.entry(run_id)).starts or entry.blames or entry.part_of:
        files.save(run_id, entry)
    copied = await files.listing(run_id)
    async for summary, _ in stores.episodes(run_id, BEGUN, steps=False):
        path, history = folder / f"{summary.index}.pb", []
        with contextlib.suppress(BadInput, journal.Damaged):
            history = await stores.history(summary.id)
        data = delimited(history if summary.success is None or has_stopped(history) else ())
        if len(data) > (path.stat().st_size if path.exists() else 0):  # A journal only grows.
            with output.replacing(path) as draft:
                draft.write_bytes(data)
        was = copied.outcomes.get(summary.index)
        retried = was == "unscored" and (summary.success is not None or summary.attempt > 1)
        if summary.outcome in STOPPED and (
            was not in STOPPED or (retried and summary != await copied.summary(summary.index))
        ):
            with writing(folder), (folder / SUMMARIES).open("ab") as summaries:
                summaries.write(summary.model_dump_json().encode() + b"\n")
        done.episodes += 1
        done.missing += not path.exists()
