"""The validator's worked examples, and where each measured model puts the line between yes and no."""

THRESHOLDS = {"ibm-granite/granite-3.3-2b-instruct": 3.5}
"""From tests/benchmarks/validators.py."""

_YARD = "You are in the yard. You see the rope, the tan key. You hold the drum."
_SHED = "You are in the shed. You see nothing. You hold the navy key, the vase."
_OFFICE = "You are in the office. There is also an atlas. You also see a safe that is closed."

EXAMPLES = [
    {"observation": observation, "target": target, "evidence": evidence}
    for observation, target, evidence in [
        (_YARD, "You see the rope.", "rope"),
        (_YARD, "You hold the tan key.", ""),
        ("You take the atlas.", "You put the atlas in the bookshelf.", ""),
        (_SHED, "You hold the vase.", "vase"),
        (_OFFICE, "You take the atlas.", ""),
        ("You open the safe. It is empty.", "You open the safe.", "safe"),
        (_SHED, "You see the flute.", ""),
        ("You put the spade in the cart.", "Every tool is where it belongs.", ""),
        ("The film was directed by Agnes Varda.", "You know who directed the film.", "Agnes Varda"),
    ]
]
