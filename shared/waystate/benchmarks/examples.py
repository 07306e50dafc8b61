"""A short way to write the worked examples that an environment shows to a model."""

from collections.abc import Mapping, Sequence

from waystate.v1.world_pb2 import Belief, Example, Field


def example(
    goal: str,
    beliefs: Mapping[str, str],
    *,
    plan: Sequence[str] = (),
    target: str = "",
    actions: Sequence[str] = (),
    thought: str = "",
    observation: str = "",
    notes: Sequence[str] = (),
) -> Example:
    """Mark the right one of `actions` with a leading star. `notes` names the beliefs that are notes."""
    return Example(
        goal=goal,
        beliefs=[
            Belief(field=Field(id=name, note=name in notes), value=value, confidence=1)
            for name, value in beliefs.items()
        ],
        plan=plan,
        target=target,
        thought=thought,
        observation=observation,
        actions=[action.removeprefix("*") for action in actions],
        action=next((action[1:] for action in actions if action.startswith("*")), ""),
    )
