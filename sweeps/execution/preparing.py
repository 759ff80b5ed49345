"""What comes before a plan: finding each model's weights and code, and building it once."""

from sweeps.errors import SweepError, explain
from sweeps.execution.side_process import SideProcess
from sweeps.planning.state import SweepState
from sweeps.stages.base import Stage
from sweeps.stages.context import Context


def preparations(state: SweepState) -> list[Stage]:
    """As far as their keys are known yet."""
    stages = (
        stage
        for each in state.variants
        for stage in (each.location, *each.probes, each.weights, *each.inspections.values())
    )
    return list({stage.key: stage for stage in stages if stage}.values())


def prepare(state: SweepState, side: SideProcess, download: bool) -> None:
    """A fault in the spec is raised; a broken model fails only its own runs.

    Each step's results go into the keys of the next, so the variants are drawn again in between.
    """
    context = Context(store=state.store)

    def perform(stage: Stage) -> Exception | None:
        return None if state.store.find(stage) else side.run(stage, context)

    def require(stage: Stage) -> None:
        if error := perform(stage):
            raise SweepError(f"{stage.title}: {explain(error)}")

    def try_model(stage: Stage, size: int) -> None:
        if (stage.title, size) not in state.broken and (error := perform(stage)):
            if isinstance(error, ValueError):
                raise error
            state.broken[stage.title, size] = explain(error)

    state.renew(preparations(state))
    for variant in state.variants:
        if variant.location:
            require(variant.location)
        for probe in variant.probes:
            if probe.size:
                try_model(probe, probe.size)
            else:
                require(probe)
    state.variants = state.current_variants()

    for weights in (variant.weights for variant in state.variants if variant.weights):
        if not state.store.find(weights) and (download or weights.is_at_hand):
            require(weights)
    state.variants = state.current_variants()

    inspections = [each for variant in state.variants for each in variant.inspections.values()]
    for stage in inspections:
        try_model(stage, stage.net.size)
    if all((stage.title, stage.net.size) in state.broken for stage in inspections):
        causes = {f"{model}: {cause}" for (model, _), cause in state.broken.items()}
        raise SweepError("\n".join(sorted(causes)))
