"""What comes before a plan: building each model once, and fetching the weights it starts from."""

from sweeps.errors import SweepError, explain
from sweeps.execution.side_process import SideProcess
from sweeps.planning.state import SweepState
from sweeps.stages.base import Stage
from sweeps.stages.context import Context


def preparations(state: SweepState) -> list[Stage]:
    inspections = [each for variant in state.variants for each in variant.inspections.values()]
    return [*inspections, *(variant.weights for variant in state.variants if variant.weights)]


def prepare(state: SweepState, side: SideProcess, download: bool) -> None:
    """A fault in the spec is raised; a broken model fails only its own runs."""
    state.renew(preparations(state))
    context = Context(store=state.store)
    inspections = [each for variant in state.variants for each in variant.inspections.values()]
    for stage in inspections:
        if not state.store.find(stage) and (error := side.run(stage, context)):
            if isinstance(error, ValueError):
                raise error
            state.broken[stage.title, stage.net.size] = explain(error)
    if len(state.broken) == len(inspections):
        causes = {f"{model}: {cause}" for (model, _), cause in state.broken.items()}
        raise SweepError("\n".join(sorted(causes)))
    for weights in (variant.weights for variant in state.variants if download):
        if weights and not state.store.find(weights) and (error := side.run(weights, context)):
            raise SweepError(f"{weights.title}: {explain(error)}")
