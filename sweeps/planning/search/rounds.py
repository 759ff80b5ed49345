"""The rounds of a search. Each names its stages, and the next is drawn once those have ended.

The record says how many candidates they compared, so that the verdict can allow for the luck of
the draw.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from analysis.records import SearchRecord
from analysis.resolution import FOLDS
from sweeps.planning.judging import Judging
from sweeps.planning.rows import Ended, Plan, ResultRow
from sweeps.planning.search import account, picking
from sweeps.planning.search.designs import Design, Workshop
from sweeps.planning.search.finalists import choose_finalists
from sweeps.planning.search.heats import INT8, PRUNE, SCREEN, TEACH, TUNE, Heats, Standings
from sweeps.planning.search.picking import Standing
from sweeps.planning.search.space import FIBERNET
from sweeps.stages.base import Stage
from sweeps.stages.screen import ScreenStage, how_many
from sweeps.store.store import Store

HOPELESS = {SCREEN: 0.12, TUNE: 0.08, TEACH: 0.06}  # behind the best, with what later rounds gain
MOST_LOST_TO_FLIPS = 0.06
SHRINKAGE = 1.5  # of a cost, that pruning may yet bring


@dataclass(kw_only=True)
class SearchPlanner:
    workshop: Workshop
    store: Store
    judging: Judging
    ended: Ended
    plan: Plan = field(default_factory=Plan)
    _passed_over: set[Design] = field(default_factory=set)  # for a cheaper one that ties with them

    @cached_property
    def heats(self) -> Heats:
        return Heats(workshop=self.workshop, store=self.store, judging=self.judging)

    def draw(self) -> Plan:
        for name, stages in self._rounds():
            self.plan.settled += stages
            if self.plan.waits_for(stages, self.ended):
                account.look_ahead(self.heats, self.plan, name)
                break
        return self.plan

    def _rounds(self) -> Iterator[tuple[str, list[Stage]]]:
        allowance, space = self.workshop.space.allowance, self.workshop.space
        yield SCREEN, self._screening()
        self._take_screens()

        contenders = self._contenders()
        yield TUNE, self.heats.enter(TUNE, contenders)
        self.heats.take(contenders)
        if not self.heats.tried:
            return self._finals(contenders)  # their failures are then the sweep's
        teacher = self._choose_teacher()
        # It is a finalist whatever comes, and its trainings fill the gaps between rounds.
        self.plan.settled += [s for row in self._rows(teacher) for s in (row.evaluate, *row.folds)]

        second = self._second_round(teacher)
        yield TEACH, self.heats.enter(TEACH if allowance.pupils else TUNE, second)
        self.heats.take(second)

        known = space.backbones
        fit = [d for d in self._promising(TEACH) if d.name in known and known[d.name].prunes]
        fit = [d for d in fit if d.teacher or not any(each.teacher for each in fit)]
        uncut = self._spread(fit, allowance.pruned)
        pruned = [replace(design, kept=kept) for design in uncut for kept in allowance.kept]
        floats = dict.fromkeys([teacher, *self._promising(TEACH), *pruned])
        int8 = [replace(design, int8=True) for design in floats if space.int8]
        stages = self.heats.enter(PRUNE, pruned) + self.heats.enter(INT8, int8)
        yield PRUNE, stages + [stage for d in pruned + int8 for stage in self.heats.timing(d)]
        self.heats.take(pruned + int8)

        self._finals(
            choose_finalists(
                self._running,
                teacher,
                margin=self.judging.margin,
                budget=space.spec.recommend.budget,
                trainings=allowance.finalists,
            )
        )

    def _screening(self) -> list[Stage]:
        space = self.workshop.space
        networks = [
            Design(name=name, size=size) for name in space.backbones for size in space.sizes
        ]
        guesses = {each: self.workshop.lineage(each).facts.pass_seconds for each in networks}
        limit = max(space.allowance.pass_seconds, min(guesses.values()))
        mirror = Design(name=networks[0].name, size=space.sizes[len(space.sizes) // 2])
        for design in (each for each in networks if guesses[each] <= limit or each == mirror):
            lineage = self.workshop.lineage(design)
            images = space.data.part(design.size, "train", 0)
            count = how_many(space.data.count(images), len(space.data.catalogue.classes))
            self.heats.screens[design] = ScreenStage(
                start=replace(lineage.trained.evaluate.model.origin, seed=0),
                images=images,
                balanced=self.judging.balanced,
                mirrors=design == mirror,
                title=f"{design.name} size={design.size}",
                seconds=1 + count * guesses[design] * (1 + (design == mirror)),
            )
        timed = [*self.heats.screens, *self._from_scratch]
        timings = (stage for design in timed for stage in self.heats.timing(design))
        decoded_now = (space.data.table(design.size) for design in self._from_scratch)
        return [*self.heats.screens.values(), *timings, *decoded_now]

    def _take_screens(self) -> None:
        done = {
            d: s.result(self.store) for d, s in self.heats.screens.items() if self.store.find(s)
        }
        self.workshop.flips = all(
            each.lost_to_flips <= MOST_LOST_TO_FLIPS for each in done.values()
        )
        if not self.workshop.flips:
            self.plan.notes.append("Training flips no image, since that seems to change its class.")
        self.heats.screened = {
            d: Standing(each.accuracy, self.heats.cost(d)) for d, each in done.items()
        }

    def _contenders(self) -> list[Design]:
        """The likeliest to be the most accurate, and a spread of those that are cheaper."""
        allowance = self.workshop.space.allowance
        leeway = allowance.leeway_with(self.workshop.space.data.class_counts("train"))
        screened = picking.capped(self.heats.screened, leeway, lambda design: design.name)
        ceilings: dict[str, Design] = {}
        for design in picking.most_accurate(screened):
            ceilings.setdefault(design.name, design)
        top = list(ceilings.values())[: allowance.ceilings]
        hopes = self._hopes(screened)
        cheaper = [d for d in picking.front(hopes, HOPELESS[SCREEN]) if d not in top]
        spread = picking.spread(cheaper, hopes, allowance.contenders)
        return [*top, *spread, *self._from_scratch]

    def _choose_teacher(self) -> Design:
        tried = self.heats.tried
        leading = picking.capped(
            tried, self.workshop.space.allowance.tie_within(self.judging.margin)
        )
        self._passed_over = tried.keys() - leading.keys()
        leader, teacher = (picking.most_accurate(each)[0] for each in (tried, leading))
        if self._passed_over:
            self.plan.notes.append(account.passed_over(self.heats, leader, teacher))
        return teacher

    def _second_round(self, teacher: Design) -> list[Design]:
        """Its own network on fewer pixels is the likeliest to keep up with the most accurate."""
        smaller = (
            d for d in self.heats.screened if d.name == teacher.name and d.size < teacher.size
        )
        nearest = sorted(smaller, key=lambda design: design.size)[-1:]
        if not (pupils := self.workshop.space.allowance.pupils):
            return nearest
        cheaper = [
            d for d in self._promising(TUNE) if self.heats.cost(d) < self.heats.cost(teacher)
        ]
        others = self._spread([d for d in cheaper if d not in nearest], pupils - len(nearest))
        return [replace(design, teacher=teacher) for design in nearest + others]

    def _promising(self, after: str) -> list[Design]:
        return picking.front(self._hopes(self._running), HOPELESS[after], self.judging.margin / 2)

    @property
    def _running(self) -> Standings:
        return {d: each for d, each in self.heats.tried.items() if d not in self._passed_over}

    def _hopes(self, standings: Standings) -> Standings:
        """Each at the cost that it is likely to end with, if it could come within the budget."""
        space, hopes = self.workshop.space, {}
        for design, (accuracy, cost) in standings.items():
            if space.int8 and space.spec.recommend.cost == "latency" and design.name != FIBERNET:
                cost /= space.backbones[design.name].int8_gain
            hopes[design] = Standing(accuracy, cost)
        limit = space.spec.recommend.budget
        if limit is None or not standings:
            return hopes
        reach = max(limit * SHRINKAGE, min(each.cost for each in hopes.values()))
        return {design: hope for design, hope in hopes.items() if hope.cost <= reach}

    def _finals(self, finalists: list[Design]) -> None:
        self.plan.add([row for design in finalists for row in self._rows(design)], settled=True)
        files = {self.workshop.row(d).run.key: self.workshop.sweep_file(d) for d in finalists}
        self.plan.search = SearchRecord(
            tried=len(self.heats.entered),
            steps=account.steps(self.heats, finalists),
            sweep_files=files,
        )

    def _rows(self, design: Design) -> list[ResultRow]:
        workshop = self.workshop
        rows = [workshop.row(design, repeat) for repeat in range(workshop.space.spec.repeats)]
        if self.judging.in_folds:
            folds = tuple(workshop.row(design, fold=fold).evaluate for fold in range(FOLDS))
            rows[0] = replace(rows[0], folds=folds)
        return rows

    def _spread(self, designs: list[Design], count: int) -> list[Design]:
        return picking.spread(designs, self._hopes(self.heats.tried), count)

    @property
    def _from_scratch(self) -> list[Design]:
        variant = self.workshop.variants.get(FIBERNET)
        return [Design(name=FIBERNET, size=size) for size in variant.inspections] if variant else []
