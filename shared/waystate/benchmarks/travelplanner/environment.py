"""TravelPlanner: look up a trip's parts with tools, write a plan for each day, and submit it."""

from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from waystate import plugins
from waystate.benchmarks import wording
from waystate.benchmarks.travelplanner import aids
from waystate.benchmarks.travelplanner.plan import FIELDS, Day, Mode, Query, bare
from waystate.environments.datasets.records import records, rows
from waystate.environments.datasets.source import Source, of_type
from waystate.environments.interface import Environment, Setup
from waystate.errors import one_line
from waystate.v1.world_pb2 import Observation, Task

with plugins.needs_extra("travelplanner"):
    from waystate.benchmarks.travelplanner.database import FLIGHTS, Database
    from waystate.benchmarks.travelplanner.scoring import Verdict
    from waystate.environments.datasets import cache

_SOURCE = Source(
    "travelplanner",
    "pip install gdown huggingface_hub && hf download osunlp/TravelPlanner train.csv validation.csv --repo-type "
    "dataset --local-dir data/travelplanner && gdown 1pF1Sw6pBmq2sFkJvm-LzJOqrmfWoQgxE -O database.zip && "
    "unzip database.zip -d data/travelplanner",
)
_FILES = {"validation": "validation.csv", "train": "train.csv"}
_STEPS_PER_DAY = 12
_PLAN = TypeAdapter(list[Day])


class _Refused(Exception):
    """What the agent is told of an action that cannot be carried out."""


class TravelPlanner(Environment):
    replay = "exact"
    open_timeout = cache.BUILD_SECONDS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=list(_FILES), data=True)
        self._split, paths = _SOURCE.split(setup, _FILES)
        queries = (
            q for path in paths for q in (rows if path.suffix.lower() == ".csv" else records)(path, Query)
        )
        self._queries = of_type(setup, ((query.level, (row, query)) for row, query in enumerate(queries)))
        flights = table if (table := _SOURCE.folder(setup) / FLIGHTS).is_file() else None
        self._database = Database(lambda name: _SOURCE.file(setup, name), flights)
        self._name = ":".join(filter(None, ("travelplanner", setup.task.lower())))
        self._name += "" if flights else " (reference flights)"

    def task_ids(self) -> list[str]:
        return [str(row) for row, _ in self._queries]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        row, self._query = self._queries[seed % len(self._queries)]
        self._plan = [Day() for _ in range(self._query.days)]
        self._found = ""
        task = Task(
            name=self._name,
            goal=aids.goal(self._query.query),
            horizon=_STEPS_PER_DAY * self._query.days,
            aids=aids.AIDS,
            split=self._split,
            type=self._query.level,
            instance=str(row),
        )
        return task, self._judged(self._observation(f"Request: {self._query.query}\n{aids.ACTIONS}"), [])

    def step(self, action: str) -> Observation:
        verb, argument = wording.parse(action)
        try:
            if verb == "submit":
                return self._submit(argument)
            if verb == "plan":
                return self._observation(self._write(argument))
            subject, found = self._look_up(verb, [bare(part) for part in argument.split(",")])
        except _Refused as refusal:
            return self._observation(str(refusal), invalid=True)
        lines = [one_line(item) for item in found] or [f"Nothing is listed for {subject}."]
        self._found = " | ".join(lines)
        return self._observation("\n".join([f"You look up {subject}.", *lines]))

    def expert(self) -> str:
        """Writes out and submits the plan that a person made, which only the train split has."""
        if not self._query.annotated_plan:
            return ""
        for number, (written, wanted) in enumerate(
            zip(self._plan, self._query.annotated_plan[1], strict=False), 1
        ):
            for name, entry in wanted.entries().items():
                if not getattr(written, name):
                    return f"plan[{number}, {name}, {entry}]"
        return "submit[]"

    def _look_up(self, tool: str, arguments: Sequence[str]) -> tuple[str, Sequence[object]]:
        database = self._database
        match tool, arguments:
            case "cities", [state]:
                return f"cities in {state}", [city for city, its in database.states.items() if its == state]
            case "restaurants" | "attractions" | "accommodations", [city]:
                return f"{tool} in {city}", getattr(database, tool).within(city)
            case "flights", [origin, destination, date]:
                flights = database.flights(self._query, origin, destination)
                return f"flights from {origin} to {destination} on {date}", [
                    f for f in flights if f.date == date
                ]
            case "driving" | "taxi", [origin, destination]:
                mode: Mode = "taxi" if tool == "taxi" else "self-driving"
                trip, road = f"from {origin} to {destination}", database.road(origin, destination)
                details = (
                    road and f"duration: {road.duration}, distance: {road.distance}, cost: {road.cost(mode)}"
                )
                return f"the {mode} {trip}", [f"{mode.capitalize()}, {trip}, {details}"] if road else []
        raise _Refused(f"That is not an action. {aids.ACTIONS}")

    def _write(self, argument: str) -> str:
        number, name, entry, *_ = (*(part.strip() for part in argument.split(",", 2)), "", "")
        days = {str(at + 1): at for at in range(len(self._plan))}
        at, name = days.get(number.lower().removeprefix("day").strip()), name.lower().replace(" ", "_")
        if at is None or name not in FIELDS or not entry:
            raise _Refused(
                f"Write plan[day, field, entry]: days 1 to {len(days)}; fields {', '.join(FIELDS)}."
            )
        try:
            self._plan[at] = Day.model_validate(self._plan[at].model_dump() | {name: entry})
        except ValidationError:
            raise _Refused("That entry is too long.") from None
        return f"You plan the {name} of day {at + 1}: {entry}"

    def _submit(self, whole: str) -> Observation:
        """`whole` is a plan in the official JSON, to take the place of the one written so far."""
        try:
            plan = _PLAN.validate_json(whole) if whole else self._plan
        except ValidationError:
            raise _Refused("Write submit[], or put a JSON list of days between its brackets.") from None
        observation = self._observation("You submit the plan.")
        observation.done = True
        return self._judged(observation, plan)

    def _judged(self, observation: Observation, plan: Sequence[Day]) -> Observation:
        verdict = Verdict(self._query, plan, self._database)
        observation.success, observation.score, observation.reward = (
            verdict.passed,
            verdict.share,
            verdict.share,
        )
        observation.metrics.update(verdict.metrics())
        observation.metric_weights["hard_micro"] = len(verdict.hard)
        if observation.done and (
            failed := [n for n, ok in (verdict.commonsense | verdict.hard).items() if not ok]
        ):
            observation.text += f" It fails: {', '.join(failed)}."
        return observation

    def _observation(self, text: str, invalid: bool = False) -> Observation:
        days = {
            f"day {number}": " | ".join(f"{name}: {entry}" for name, entry in day.entries().items())
            for number, day in enumerate(self._plan, 1)
        }
        problem = one_line(text, 160) if invalid else ""
        view = {"request": self._query.query, **days, "found": self._found, "problem": problem}
        return Observation(text=text, invalid=invalid, facts=wording.facts(view))
