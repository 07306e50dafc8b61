"""What a model is told about question answering. The people and places of the examples are invented."""

from waystate.benchmarks.examples import example
from waystate.v1.world_pb2 import Aids

ACTIONS = "You can search[words], read[title], cite[title | sentence numbers] and answer[a few words]."


def goal(question: str) -> str:
    return f"You answer the question: {question}"


_MILL = "In which town was the builder of Harrow Mill born?"
_MILL_NOTE = "Harrow Mill: (0) Harrow Mill is a windmill. (1) It was built by Edda Voss in 1811."
_VOSS_NOTE = "Edda Voss: (0) Edda Voss was a millwright, born in Kelbrook."
_RIVERS = "Are the Ombe and the Tarn Water both rivers?"
_NOVEL = "The Lock Keeper is a 1974 novel by a Welsh author who founded which magazine?"
_PLAY = "Who wrote the 1931 play about a lighthouse?"
_OLDER = "Which was founded first, Avonlea Harriers or Brayford Rowing Club?"
_SHARED = "What kind of organisation are both Avonlea Harriers and Brayford Rowing Club?"
_CLUB_NOTES = {
    "note 1": "Avonlea Harriers: (0) Avonlea Harriers is a sports club for runners, founded in 1921.",
    "note 2": "Brayford Rowing Club: (0) Brayford Rowing Club (BRC) is an amateur sports club, founded in 1887.",
}

AIDS = Aids(
    hint=f"{ACTIONS} Read about one thing at a time, by its name. Search if you do not know the name. As soon as "
    "your notes hold the answer, give it: a name, a date, a number, yes or no, with no sentence around it. Citing "
    "the sentences that show it earns extra credit.",
    predicate_templates=["You read a page on <subject>."],
    examples=[
        example(
            goal(_RIVERS),
            {"question": _RIVERS},
            plan=["You read a page on Ombe.", "You read a page on Tarn Water."],
        ),
        example(
            goal(_NOVEL),
            {"question": _NOVEL},
            plan=["You read a page on The Lock Keeper.", "You read a page on <its author>."],
        ),
        example(
            goal(_PLAY),
            {"question": _PLAY},
            target="You read a page on the 1931 play about a lighthouse.",
            actions=["*search[1931 play lighthouse]"],
            thought="I do not know the name of the play, so I search for it.",
        ),
        example(
            goal(_PLAY),
            {
                "question": _PLAY,
                "searched": "1931 play lighthouse",
                "pages to read": "Dark Point | Ivo Marsh",
            },
            target="You read a page on the 1931 play about a lighthouse.",
            actions=["*read[Dark Point]"],
            thought="Dark Point may be the play.",
        ),
        example(
            goal(_MILL),
            {"question": _MILL},
            plan=["You read a page on Harrow Mill.", "You read a page on <its builder>."],
            target="You read a page on Harrow Mill.",
            actions=["*read[Harrow Mill]"],
            thought="I must first find out who built Harrow Mill.",
        ),
        example(
            goal(_MILL),
            {"question": _MILL, "note 1": _MILL_NOTE, "pages to read": "Mill Lane"},
            plan=["You read a page on Edda Voss."],
            target="You read a page on Edda Voss.",
            actions=["*read[Edda Voss]"],
            thought="Edda Voss built the mill, and I do not yet know where she was born.",
        ),
        example(
            goal(_MILL),
            {"question": _MILL, "note 1": _MILL_NOTE, "note 2": _VOSS_NOTE, "pages to read": "Mill Lane"},
            target=goal(_MILL),
            actions=["*answer[Kelbrook]"],
            thought="The builder is Edda Voss, and she was born in Kelbrook.",
        ),
        example(
            goal(_RIVERS),
            {
                "question": _RIVERS,
                "note 1": "Ombe: (0) The Ombe is a river.",
                "note 2": "Tarn Water: (0) Tarn Water is a lake.",
            },
            target=goal(_RIVERS),
            actions=["*answer[no]"],
            thought="The Ombe is a river, but Tarn Water is a lake.",
        ),
        example(
            goal(_OLDER),
            {"question": _OLDER, **_CLUB_NOTES},
            target=goal(_OLDER),
            actions=["*answer[Brayford Rowing Club]"],
            thought="Avonlea Harriers dates from 1921, and Brayford Rowing Club from 1887, which is earlier.",
        ),
        example(
            goal(_SHARED),
            {"question": _SHARED, **_CLUB_NOTES},
            target=goal(_SHARED),
            actions=["*answer[sports club]"],
            thought="Each of the two is called a sports club.",
        ),
    ],
)
