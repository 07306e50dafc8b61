"""The validator's worked examples, and where each measured model puts the line between yes and no."""

THRESHOLDS: dict[str, float] = {}

_YARD = "You are in the yard. You see: rope, tan key. You hold: drum."
_SHED = "You are in the shed. You see: nothing. You hold: navy key, vase."

EXAMPLES = [
    {"observation": observation, "target": target, "evidence": evidence}
    for observation, target, evidence in [
        (_YARD, "You see the rope.", "rope"),
        (_YARD, "You hold the rope.", ""),
        ("You open the safe. It is empty.", "You open the safe.", "safe"),
        (_SHED, "You see the flute.", ""),
        (_SHED, "You hold the vase.", "vase"),
        ("You take the atlas.", "You put the atlas in the bookshelf.", ""),
        ("The film was directed by Agnes Varda.", "You know who directed the film.", "Agnes Varda"),
        ("You put the spade in the cart.", "Every tool has been cleaned.", ""),
    ]
]
