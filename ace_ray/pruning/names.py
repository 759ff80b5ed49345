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
BUDGETS = ("macs", "params")
