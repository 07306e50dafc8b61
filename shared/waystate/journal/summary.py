"""An episode in numbers, and the task that it played."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

Outcome = Literal["won", "lost", "unscored", "running"]

_OUTCOMES: dict[bool | None, Outcome] = {True: "won", False: "lost", None: "unscored"}


class Episode(BaseModel):
    """What `--json` prints for an episode. A figure that does not apply is None."""

    model_config = ConfigDict(frozen=True)

    id: str
    task: str
    seed: int
    success: bool | None
    """The environment's word. None if the episode was cut short by something other than the agent."""
    score: float | None
    steps: int
    """Actions and probes."""
    probes: int
    certified: int
    """Certified states that stand at the end."""
    revoked: int = 0
    """Certified states that lost a belief which they rested on."""
    false_claims: int = 0
    replans: int = 0
    goal_certified: bool = False
    """Whether it ever was, rightly or not."""
    progress: float | None = None
    """Certified, over certified and remaining in the last plan."""
    failed_at: str = ""
    """In a lost episode with a plan, the first predicate that failed."""
    stop_reason: str
    detail: str = ""
    answer: str | None = None
    """In a conversation, what the agent last said to the user. Only the journal has the whole of a very long one."""
    expected: str | list[str] | None = None
    """The task's own answer, or a list if several are right."""
    scorer: str = ""
    explanation: str = ""
    """What the scorer said of its score."""
    hints: bool = False
    """Whether a model was shown the environment's hint or examples."""
    aids: str | None = None
    """The help that its model had: `none` or `small`."""
    expert: bool = False
    """Whether the environment's expert acted in the agent's place for a share of the steps."""
    dtypes: list[str] = []
    """The types of the weights that answered, such as int8, where the server says."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None
    """In the currency of `model.price`. None if no call had a price."""
    seconds: float = 0
    valid_action_rate: float | None = None
    probe_budget_used: float | None = None
    useful_probe_rate: float | None = None
    belief_accuracy: float | None = None
    belief_accuracy_by_type: dict[str, float] = {}
    """By category (spatial, procedural) and by kind of field."""
    mean_belief_accuracy: float | None = None
    collapse_onset: int | None = None
    recovery_rate: float | None = None
    confident_wrong_rate: float | None = None
    variants: dict[str, list[str]] = {}
    """On the bus, those that answered, for each operator that had any but `default`."""
    fallbacks: int = 0
    """Calls that the stable variant took over."""
    split: str = ""
    task_type: str = ""
    instance: str = ""
    """What the benchmark calls this one task."""
    task_digest: str = ""
    """A hash of the task's content. Empty in a run of release 9fd887f or before."""
    metrics: dict[str, float] = {}
    """The benchmark's own measures; 1 is 100%."""
    metric_weights: dict[str, float] = {}
    """The episode's weight in a run's mean, for the metrics where it is not 1."""
    thinking_tokens: int = 0
    """The part of `completion_tokens` that went on thinking, if the server says."""
    cost_by_operator: dict[str, float | None] = {}
    """None for an operator that called a model with no price. Empty if none had one."""
    models: dict[str, list[str]] = {}
    """For each operator, the models that answered, each followed by its revision if the server gives one."""
    adjustments: list[str] = []
    """How requests were changed so that a model would take them."""
    repeat: int = 0
    """Which of the task's repeats it is, from 0."""
    attempt: int = 1
    """A resume makes another attempt at an episode that was not scored."""
    discarded_tokens: int = 0
    discarded_cost: float = 0
    """Both of the earlier attempts that this one does not build upon."""
    ends_run: bool = False
    """Whether its fault would hit every other episode."""
    parent: str = ""
    forked_at: int | None = None
    """For a fork, the episode whose first steps it keeps, and how many. Its tokens and cost are of the rest."""
    actions_cut: int = 0
    """The steps at which there were more admissible actions than the prompt listed."""
    beliefs_dropped: int = 0
    """Those that left the belief table to make room for others."""
    other_tokens: int = 0
    """The prompt and completion tokens of the models that played the user and graded the answer."""
    update: int | None = None
    """For a rollout of training, the update that it was played for."""

    def interrupted(self) -> "Episode":
        """As it stands once the process that played it has died."""
        lost = {"stop_reason": "interrupted", "detail": "the process that played it died"}
        return self.model_copy(update=lost) if self.outcome == "running" else self

    @property
    def outcome(self) -> Outcome:
        return "running" if self.stop_reason == "running" else _OUTCOMES[self.success]

    @property
    def index(self) -> int:
        return int(self.id.rpartition("-")[2])


def task_of(episode: Episode) -> tuple[str, str]:
    """Its id and its content. An environment that names no tasks knows them by their seeds."""
    return episode.instance or str(episode.seed), episode.task_digest


def by_task(episodes: Iterable[Episode], *, content: bool) -> dict[tuple[str, str], list[Episode]]:
    """Without `content`, by the id alone."""
    tasks: dict[tuple[str, str], list[Episode]] = {}
    for episode in episodes:
        name, digest = task_of(episode)
        tasks.setdefault((name, digest if content else ""), []).append(episode)
    return tasks
