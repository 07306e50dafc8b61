"""The commands, from Python. They work from any thread, and inside a running event loop.

A run or an episode may be given as its id, or as the `Run` or `Episode` that another function returned.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

from opentelemetry import trace

from waystate import journal, plugins
from waystate.analysis import comparison, findings, naming, rejudging, totals
from waystate.analysis.blaming import search, verdicts
from waystate.analysis.exporting import write
from waystate.display.status import Status, gather
from waystate.display.terminal import as_text, viewed
from waystate.environments.checking import Check
from waystate.errors import BadInput, one_line
from waystate.journal.overview import Overview, load_run, matching
from waystate.journal.run_summary import Run
from waystate.journal.stores import LAST, Stores
from waystate.journal.summary import Episode
from waystate.local import stack
from waystate.local.doctor import examine
from waystate.local.starting import start
from waystate.local.stores import reading
from waystate.optimizing import launch as optimizing
from waystate.running import forking, launch, rescoring, sweeping
from waystate.running.classes import Classes
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.files import layered, read_file, settings_of, spec_from
from waystate.system import telemetry
from waystate.training import launch as training
from waystate.training import results
from waystate.training.tracking import Tracking
from waystate.v1.trajectory_pb2 import Event

T = TypeVar("T")


async def run_async(
    spec: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    server: str | None = None,
    key: str | None = None,
    **settings: Any,
) -> Run:
    """Run episodes: embedded, or on the bus at `server`.

    `spec` is a YAML file, or a mapping whose keys may be dotted. Keywords are keys of the spec, and override
    it; `model="ID"` and `base_url="URL"` are as the flags. `env`, or an operator such as `validator`, may be
    a class. Raises `WaystateError` for a fault that would hit every episode. An episode that alone was cut
    short is in the result, with `success` None, and `stopped` says if a limit ended the run. On the bus, a
    second call with the same `key` waits for the first one's run.
    """
    classes, progress = Classes(server), Progress()
    loaded = spec_from(*_layers(spec, settings, classes))
    telemetry.configure_library()
    with plugins.given(classes.found):
        await launch.execute(loaded, progress, server, key=key)
    if error := launch.fatal(progress.run):
        raise error
    return progress.run


def run(
    spec: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    server: str | None = None,
    key: str | None = None,
    **settings: Any,
) -> Run:
    """`run_async`, waited for."""
    return _wait(run_async(spec, server=server, key=key, **settings))


def resume(run: str | Run = LAST, *, server: str | None = None, **settings: Any) -> Run:
    """Finish a run under its own id: keep its scored episodes, and play the others.

    Keywords are as for `run`, but may change only what leaves it the same experiment, such as a limit.
    A class that was passed to `run` must be passed again.
    """
    classes, progress = Classes(server), Progress()
    changes = layered(*_layers(None, settings, classes))
    _wait(reading(server, lambda stores: launch.resume(stores, _id(run), changes, progress)), classes)
    if error := launch.fatal(progress.run):
        raise error
    return progress.run


def fork(
    episode: str | Episode, at: int, *, action: str | None = None, server: str | None = None, **settings: Any
) -> Run:
    """Keep the first `at` steps of an episode, and play on in a new run, with `action` first if it is given.

    Keywords are as for `run`, and change the episode's own spec: `episodes=8` plays eight forks, and `seed` changes
    their draws but not their task. A class that was passed to `run` must be passed again.
    """
    classes, progress = Classes(server), Progress()
    changes = layered(*_layers(None, settings, classes))
    _wait(
        reading(
            server, lambda stores: forking.fork(stores, _id(episode), at, action, changes, progress, server)
        ),
        classes,
    )
    if error := launch.fatal(progress.run):
        raise error
    return progress.run


def rescore(run: str | Run = LAST, *, server: str | None = None, **settings: Any) -> Run:
    """Score a stored run's answers again with today's scorer, as a new run. The agent's model is not called.

    Keywords may change `env`, `env_options` and `data`. A class that was passed to `run` must be passed again.
    """
    classes, progress = Classes(), Progress()
    changes = layered(*_layers(None, settings, classes))
    _wait(reading(server, lambda stores: rescoring.rescore(stores, _id(run), changes, progress)), classes)
    if error := launch.fatal(progress.run):
        raise error
    return progress.run


def blame(
    id: str | Run | Episode = LAST,
    *,
    budget: int = search.BUDGET,
    episodes: int = search.EPISODES,
    server: str | None = None,
    **settings: Any,
) -> verdicts.Blames:
    """The step that lost an episode, or each of a run's first lost `episodes`, by up to `budget` forks of each.

    Keywords are as for `fork`.
    """
    changes = layered(*_layers(None, settings, classes := Classes(server)))

    def work(stores: Stores) -> Awaitable[verdicts.Blames]:
        return search.blame(stores, _id(id), changes, Progress(), server, budget=budget, limit=episodes)

    return _wait(reading(server, work), classes)


def sweep(
    spec: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    vary: Mapping[str, list[Any]] | None = None,
    jobs: int = 1,
    server: str | None = None,
    **settings: Any,
) -> comparison.Report:
    """Make a run for each combination of the values in `vary`, on the same tasks, and compare them.

    Runs that need no model and no class are spread over `jobs` processes, which import the main module again.
    """
    base, given, keywords = _layers(spec, settings, classes := Classes(server))
    varied = base.pop("vary", None) or given.pop("vary", None) or {}
    if isinstance(varied, dict):
        varied = classes.named(varied | dict(vary or {}))
    specs, made = sweeping.combinations(base, [keywords], varied, given), list[tuple[Spec, Run]]()
    jobs = 1 if classes.found else jobs
    _wait(sweeping.sweep(specs, server, jobs, Progress(), lambda *pair: made.append(pair)), classes)
    return comparison.compare(made)


def train(
    spec: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    resume: str | Path | None = None,
    server: str | None = None,
    **settings: Any,
) -> results.Trained:
    """As `waystate train`. Keywords are as for `run`, with the section `train` among them."""
    if resume and spec:
        raise BadInput("a checkpoint holds its spec; give resume alone, and change keys with keywords")
    layers, folder = _layers(spec, settings, classes := Classes(server)), Path(resume) if resume else None
    checkpoint, checkpoints = _wait(training.prepare(*layers, resume=folder, server=server), classes)
    with contextlib.closing(Tracking(checkpoint.training, checkpoints.folder)) as tracking:
        _wait(training.execute(checkpoint, checkpoints, tracking, server, resume=bool(resume)), classes)
    return _read(server, lambda stores: results.conclude(checkpoint, checkpoints, stores))


def optimize(
    spec: str | Path | Mapping[str, Any] | None = None, /, *, server: str | None = None, **settings: Any
) -> optimizing.Optimized:
    """As `waystate optimize`. Keywords are as for `run`, with the section `optimize` among them."""
    values = layered(*_layers(spec, settings, classes := Classes(server)))
    return _wait(
        reading(server, lambda stores: optimizing.optimize(stores, values, Progress(), server)), classes
    )


def runs(
    *words: str, tags: Sequence[str] = (), state: str | None = None, server: str | None = None
) -> list[Overview]:
    """The stored runs that have all these words and tags, oldest first."""
    return _read(
        server, lambda stores: matching(stores, words, [tags] if isinstance(tags, str) else tags, state)
    )


def load(run: str | Run = LAST, *, server: str | None = None) -> Run:
    """A stored run's episodes."""
    return _read(server, lambda stores: load_run(stores, _id(run)))


def events(episode: str | Episode, *, server: str | None = None, attempt: int | None = None) -> list[Event]:
    """An episode's journal: of its last attempt, unless another is given."""
    return journal.events_of(_read(server, lambda stores: stores.records(_id(episode), attempt)))


def show(id: str | Run | Episode = LAST, *, calls: bool = False, server: str | None = None) -> str:
    """A run or an episode, as `waystate show` prints it."""
    return as_text(*_read(server, lambda stores: viewed(stores, _id(id), calls=calls)))


def explain(episode: str | Episode | Sequence[Event], *, server: str | None = None) -> findings.Findings:
    """Every analysis of one episode, which may also be given as its events."""
    if isinstance(episode, str | Episode):
        name = _id(episode)
        return findings.examine(journal.outline_of(_read(server, lambda stores: stores.records(name))))[0]
    return findings.examine(episode)[0]


def analyse(
    run: str | Run = LAST, *, name_causes: bool = False, server: str | None = None, **settings: Any
) -> totals.Analysis:
    """The same analyses over a run, with its losses grouped by cause. Keywords choose the model that names those."""
    if settings and not name_causes:
        raise BadInput(f"analyse takes {min(settings)} only with name_causes=True")
    namer = naming.chosen(layered({}, settings_of(settings))) if name_causes else None

    async def work(stores: Stores) -> totals.Analysis:
        found = await totals.analyse(stores, _id(run))
        if namer:
            await naming.name_causes(stores, [found], namer, Progress())
        return found

    return _read(server, work)


def rejudge(
    run: str | Run = LAST, *, variant: str | None = None, server: str | None = None, **settings: Any
) -> rejudging.Rejudged:
    """Where another validator disagrees. Keywords are as for `run`: `validator={"implementation": "nli"}`."""
    changes = layered(*_layers(None, settings, classes := Classes()))
    return _wait(
        reading(server, lambda stores: rejudging.rejudge(stores, _id(run), changes, variant, Progress())),
        classes,
    )


def export(
    run: str | Run,
    out: str | Path,
    *,
    rows: str = "episodes",
    format: str | None = None,
    won: bool = False,
    server: str | None = None,
) -> int:
    """As `waystate export`. Returns the number of rows."""
    return _read(
        server, lambda stores: write(stores, [_id(run)], Path(out), format=format, rows=rows, won=won)
    ).rows


def up(
    *,
    model: str | None = None,
    base_url: str | None = None,
    no_model: bool = False,
    port: int | None = None,
    data_root: str | Path | None = None,
) -> str:
    """Start the local stack, and return its NATS URL. By default the port is 4222, and `data_root` is this folder."""
    starting = start(
        port=port,
        model=model,
        base_url=base_url,
        no_model=no_model,
        data_root=None if data_root is None else Path(data_root),
        say=lambda _: None,
    )
    return _wait(starting).server


def down() -> None:
    stack.stop()


def status(*, server: str | None = None) -> Status:
    return _wait(gather(server))


def doctor(
    *, server: str | None = None, base_url: str | None = None, model: str | None = None
) -> list[Check]:
    return _wait(examine(server, base_url, model))


def _id(given: str | Run | Episode) -> str:
    if isinstance(given, Run | Episode):
        return given.id
    if not isinstance(given, str):
        raise BadInput(f"expected a run, an episode or the id of one, not {one_line(repr(given), 60)}")
    return given


def _layers(
    spec: str | Path | Mapping[str, Any] | None, settings: Mapping[str, Any], classes: Classes
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The file, the mapping and the keywords, of which each overrides the one before."""
    given = spec if isinstance(spec, Mapping) else {}
    file = read_file(Path(spec), classes.server) if spec and not isinstance(spec, Mapping) else {}
    return file, classes.named(given), classes.named(settings_of(settings))


def _read(server: str | None, read: Callable[[Stores], Awaitable[T]]) -> T:
    return _wait(reading(server, read))


def _wait(work: Coroutine[Any, Any, T], classes: Classes | None = None) -> T:
    """Run on a loop and thread of its own. An interrupt cancels the work, and waits while it cleans up."""
    running: futures.Future[asyncio.Task[Any]] = futures.Future()
    caller = trace.get_current_span()
    if classes:  # Only what plays or scores episodes has them.
        try:
            telemetry.configure_library()
        except BadInput:
            work.close()
            raise

    async def main() -> T:
        with plugins.given(classes.found if classes else {}), trace.use_span(caller):
            running.set_result(task := asyncio.create_task(work))
        return await task

    with futures.ThreadPoolExecutor(1) as thread:
        result = thread.submit(asyncio.run, main())
        try:
            return result.result()
        except KeyboardInterrupt:
            task = running.result()
            with contextlib.suppress(RuntimeError):  # It has just finished.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
