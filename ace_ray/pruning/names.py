"""The words that a spec may use. Imports no torch, so that a wrong spec is refused at once."""

CRITERIA = (
    "ace",
    "ace-do",
    "magnitude",
    "magnitude-masked",
    "random",
    "group-magnitude",
    "taylor",
    "fpgm",
)
LAYER_KINDS = ("all", "dense", "conv")
BUDGETS = ("macs", "params", "latency")


def refits_by_default(criterion: object) -> bool:
    """`ace-do` scores units by what a refit cannot repair, so the two belong together."""
    return criterion == "ace-do"
