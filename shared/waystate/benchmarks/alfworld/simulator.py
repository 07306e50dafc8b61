"""TextWorld's engine for ALFWorld, driven so that no work is done twice.

Its own `PddlEnv` grounds a game four times before the first step, parses the grammar anew for each game, and derives
every admissible command through that grammar at every step. The rules and the text here are still TextWorld's.
"""

import functools
import gc
import re
from typing import Any

import fast_downward
from alfworld.agents.utils.misc import Demangler
from textworld.envs.pddl.logic import Atom, GameLogic, PddlState
from textworld.generator.game import EntityInfo
from textworld.logic import GameLogic as OrdinaryLogic
from textworld.logic import Proposition, State, Type, Variable

from waystate.benchmarks.alfworld.games import TASK, Game

_LOOKUP = re.compile(r"\[\{(\w+)\.name \|[^]]*\]")


class Simulator:
    def __init__(self) -> None:
        # One for all games: each is a copy of the planner's library that is never released.
        self._planner = fast_downward.load_lib()
        self._game: Game | None = None

    def start(self, game: Game) -> str:
        """What the agent sees first. A training group plays one game many times, so the last is kept."""
        if game != self._game:
            self._game = None
            self._load(game)
            self._game = game
        self._planner.load_sas(self._grounded)
        self._state = _State(self._planner, self._logic, self._task, self._given)
        self._settle()
        return self._derive("#look.feedback#", {})

    def step(self, command: str) -> str:
        if (action := self.commands.get(command)) is None:
            return "Nothing happens."
        self._state.apply(action)
        self._settle()
        return self._derive(action.feedback_rule, action.mapping)

    def _load(self, game: Game) -> None:
        self._logic = _logic(game.pddl_domain, TASK.sub("Your task.", game.grammar))
        gc.disable()  # Grounding makes millions of objects and no cycles, and would spend most of its time here.
        try:
            self._task, grounded = fast_downward.pddl2sas(game.pddl_domain, game.pddl_problem)
        finally:
            gc.enable()
        self._grounded = grounded.encode()
        for kind in self._task.types:
            if kind.name not in {known.name for known in self._logic.types}:
                self._logic.types.add(Type(kind.name, kind.supertype_names))
        things = {thing.name: Variable(thing.name, thing.type_name) for thing in self._task.objects}
        self._given = [
            Proposition(atom.predicate, [things[name] for name in atom.args])
            for atom in self._task.init
            if getattr(atom, "predicate", "=") != "="
        ]
        self._things = {v.name: EntityInfo(v.name, v.type) for fact in self._given for v in fact.arguments}
        names = Demangler(game_infos=self._things)
        for thing in self._things.values():
            thing.name, thing.indefinite = names.demangle_alfred_name(thing.id).strip(), "a"
        self._readable = functools.cache(
            lambda fact: (fact.name, *(self._things[name].name for name in fact.names))
        )

    def _settle(self) -> None:
        self.won = bool(self._planner.check_goal())
        self.facts: list[tuple[str, ...]] = list(map(self._readable, self._state.facts))
        """Each is (predicate, *arguments), with the names that the text uses."""
        self.commands: dict[str, Any] = {}
        for action in self._state.all_applicable_actions():
            names = {slot.name: self._things[thing.name].name for slot, thing in action.mapping.items()}
            self.commands.setdefault(_LOOKUP.sub(r"{\1}", action.command_template).format(**names), action)

    def _derive(self, rule: str, mapping: dict[Any, Any]) -> str:
        context = {
            "state": self._state,
            "facts": [],
            "variables": {slot.name: self._things[thing.name] for slot, thing in mapping.items()},
            "mapping": mapping,
            "entity_infos": self._things,
        }
        return str(self._logic.grammar.derive(rule, context))


class _State(PddlState):  # type: ignore[misc]
    """The start of a game that is grounded already, and that the planner's library has just loaded."""

    def __init__(self, planner: Any, logic: Any, task: Any, given: list[Any]) -> None:
        State.__init__(self, OrdinaryLogic())  # It accepts no other kind.
        self._logic = logic
        self.add_facts(given)
        self.downward_lib = planner
        self._actions = {action.name: action for action in task.actions}
        self.name2type = {thing.name: thing.type_name for thing in task.objects}
        planner.get_state(atoms := (Atom * planner.get_state_size())())
        facts = (atom.get_fact(self.name2type) for atom in atoms if not atom.name.startswith("Negated"))
        self.add_facts(facts)


_logic = functools.lru_cache(maxsize=4)(GameLogic)
