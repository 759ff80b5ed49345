"""The rounds of a search. Each names its stages, and the next is drawn once those have ended.

The rounds before the finals are judged on one fold, which costs a fifth of a finalist. The record
says how many candidates they compared, so that the verdict can allow for the luck of the draw.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from statistics import median

from analysis.decision.names import plain_names
from analysis.records import SearchRecord, SearchStep
from analysis.resolution import FOLDS, WORTH_HAVING
from sweeps.planning.judging import Judging, score_of
from sweeps.planning.rows import Ended, Plan, ResultRow
from sweeps.planning.search import picking
from sweeps.planning.search.designs import PUPIL_LENGTH, TUNING_LENGTH, Design, Workshop
from sweeps.planning.search.picking import Standing
from sweeps.planning.search.space import FIBERNET
from sweeps.stages.base import Stage
from sweeps.stages.screen import ScreenStage, how_many
from sweeps.stages.time import FOR_SEARCH, TimeStage
from sweeps.store.store import Store

SCREEN, TUNE, TEACH, PRUNE, INT8, FINALS = ROUNDS = (
    *("Screening", "Fine-tuning", "Teaching", "Pruning", "Int8", "Finals"),
)
HOPELESS = {SCREEN: 0.12, TUNE: 0.08, TEACH: 0.06}  # behind the best, with what later rounds gain
MOST_LOST_TO_FLIPS = 0.06
SHRINKAGE = 1.5  # of a cost, that pruning may yet bring

Standings = dict[Design, Standing]


@dataclass(kw_only=True)
class SearchPlanner:
    workshop: Workshop
    store: Store
    judging: Judging
    ended: Ended
    plan: Plan = field(default_factory=Plan)
    _screens: dict[Design, ScreenStage] = field(default_factory=dict)
    _screened: Standings = field(default_factory=dict)
    _tried: Standings = field(default_factory=dict)  # on the first fold
    _entered: dict[Design, str] = field(default_factory=dict)  # in which round it was trained
    _passed_over: set[Design] = field(default_factory=set)  # for a cheaper one that ties with them

    def draw(self) -> Plan:
        for name, stages in self._rounds():
            self.plan.settled += stages
            if self.plan.waits_for(stages, self.ended):
                self._look_ahead(name)
                break
        return self.plan

    def _rounds(self) -> Iterator[tuple[str, list[Stage]]]:
        allowance, space = self.workshop.space.allowance, self.workshop.space
        yield SCREEN, self._screening()
        self._take_screens()

        contenders = self._contenders()
        yield TUNE, self._enter(TUNE, contenders)
        self._take(contenders)
        if not self._tried:
            return self._finals(contenders)  # their failures are then the sweep's
        leading = picking.capped(self._tried, allowance.tie)
        self._passed_over = self._tried.keys() - leading.keys()
        teacher = picking.most_accurate(leading)[0]
        # It is a finalist whatever comes, and its trainings fill the gaps between rounds.
        self.plan.settled += [s for row in self._rows(teacher) for s in (row.evaluate, *row.folds)]

        second = self._second_round(teacher)
        yield TEACH, self._enter(TEACH if allowance.pupils else TUNE, second)
        self._take(second)

        known = space.backbones
        fit = [d for d in self._promising(TEACH) if d.name in known and known[d.name].prunes]
        fit = [d for d in fit if d.teacher or not any(each.teacher for each in fit)]
        uncut = self._spread(fit, allowance.pruned)
        pruned = [replace(design, kept=kept) for design in uncut for kept in allowance.kept]
        floats = dict.fromkeys([teacher, *self._promising(TEACH), *pruned])
        int8 = [replace(design, int8=True) for design in floats if space.int8]
        stages = self._enter(PRUNE, pruned) + self._enter(INT8, int8)
        yield PRUNE, stages + [stage for d in pruned + int8 for stage in self._timing(d)]
        self._take(pruned + int8)

        self._finals(self._finalists(teacher))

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
            self._screens[design] = ScreenStage(
                start=replace(lineage.trained.evaluate.model.origin, seed=0),
                images=images,
                balanced=self.judging.balanced,
                mirrors=design == mirror,
                title=f"{design.name} size={design.size}",
                seconds=1 + count * guesses[design] * (1 + (design == mirror)),
            )
        timed = [*self._screens, *self._from_scratch]
        timings = (stage for design in timed for stage in self._timing(design))
        decoded_now = (space.data.table(design.size) for design in self._from_scratch)
        return [*self._screens.values(), *timings, *decoded_now]

    def _take_screens(self) -> None:
        done = {d: s.result(self.store) for d, s in self._screens.items() if self.store.find(s)}
        self.workshop.flips = all(
            each.lost_to_flips <= MOST_LOST_TO_FLIPS for each in done.values()
        )
        if not self.workshop.flips:
            self.plan.notes.append("Training flips no image, since that seems to change its class.")
        self._screened = {d: Standing(each.accuracy, self._cost(d)) for d, each in done.items()}

    def _contenders(self) -> list[Design]:
        """The likeliest to be the most accurate, and a spread of those that are cheaper."""
        allowance = self.workshop.space.allowance
        screened = picking.capped(self._screened, allowance.leeway, lambda design: design.name)
        ceilings: dict[str, Design] = {}
        for design in picking.most_accurate(screened):
            ceilings.setdefault(design.name, design)
        top = list(ceilings.values())[: allowance.ceilings]
        hopes = self._hopes(screened)
        cheaper = [d for d in picking.front(hopes, HOPELESS[SCREEN]) if d not in top]
        spread = picking.spread(cheaper, hopes, allowance.contenders)
        return [*top, *spread, *self._from_scratch]

    def _second_round(self, teacher: Design) -> list[Design]:
        """Its own network on fewer pixels is the likeliest to keep up with the most accurate."""
        smaller = (d for d in self._screened if d.name == teacher.name and d.size < teacher.size)
        nearest = sorted(smaller, key=lambda design: design.size)[-1:]
        if not (pupils := self.workshop.space.allowance.pupils):
            return nearest
        cheaper = [d for d in self._promising(TUNE) if self._cost(d) < self._cost(teacher)]
        others = self._spread([d for d in cheaper if d not in nearest], pupils - len(nearest))
        return [replace(design, teacher=teacher) for design in nearest + others]

    def _promising(self, after: str) -> list[Design]:
        return picking.front(self._hopes(self._running), HOPELESS[after], self.judging.margin / 2)

    @property
    def _running(self) -> Standings:
        return {d: each for d, each in self._tried.items() if d not in self._passed_over}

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

    def _finalists(self, teacher: Design) -> list[Design]:
        """The most accurate; then the cheapest at each distance from it, the likeliest first."""
        limit = self.workshop.space.spec.recommend.budget
        fitting = {d: each for d, each in self._running.items() if not limit or each.cost <= limit}
        fitting = fitting or dict([min(self._running.items(), key=lambda item: item[1].cost)])
        best, margin = max(each.accuracy for each in fitting.values()), self.judging.margin
        gaps = (margin / 2, max(WORTH_HAVING, 1.5 * margin), margin, 0, 1.5 * margin)
        wanted = [picking.cheapest_within(fitting, gap, best) for gap in gaps]
        wanted += reversed(picking.front(fitting, max(gaps)))
        chosen = dict.fromkeys(teacher.ancestry)
        for design in filter(None, wanted):
            grown = chosen | dict.fromkeys(design.ancestry)
            if sum(not each.int8 for each in grown) <= 1 + self.workshop.space.allowance.finalists:
                chosen = grown
        # Int8 trains nothing, so each finalist may bring its twin.
        twins = {replace(design, int8=True): design for design in chosen}
        tried = self._tried
        # Where int8 usually pays it gets the benefit of the doubt, since one timing may be slow.
        hopes = self._hopes(tried)
        gainful = (
            twin
            for twin, design in twins.items()
            if twin in hopes and hopes[twin].cost < tried[design].cost
        )
        close = [t for t in gainful if tried[t].accuracy >= best - max(gaps)]
        return list(chosen | dict.fromkeys(close))

    def _finals(self, finalists: list[Design]) -> None:
        self.plan.add([row for design in finalists for row in self._rows(design)], settled=True)
        files = {self.workshop.row(d).run.key: self.workshop.sweep_file(d) for d in finalists}
        self.plan.search = SearchRecord(
            tried=len(self._entered), steps=self._steps(finalists), sweep_files=files
        )

    def _rows(self, design: Design) -> list[ResultRow]:
        workshop = self.workshop
        rows = [workshop.row(design, repeat) for repeat in range(workshop.space.spec.repeats)]
        if self.judging.in_folds:
            folds = tuple(workshop.row(design, fold=fold).evaluate for fold in range(FOLDS))
            rows[0] = replace(rows[0], folds=folds)
        return rows

    def _heat(self, design: Design) -> ResultRow:
        """The training by which it is judged before the finals."""
        return self.workshop.row(design, fold=0 if self.judging.in_folds else None)

    def _enter(self, name: str, designs: list[Design]) -> list[Stage]:
        self._entered |= dict.fromkeys(designs, name)
        return [self._heat(design).evaluate for design in designs]

    def _take(self, designs: Iterable[Design]) -> None:
        for design in designs:
            stage = self._heat(design).evaluate
            if self.store.find(stage) and all(map(self.store.find, self._timing(design))):
                judged = stage.predictions(self.store)["test" if self.judging.in_folds else "val"]
                accuracy = score_of(judged, self.judging.balanced)
                self._tried[design] = Standing(accuracy, self._cost(design))

    def _timing(self, design: Design) -> list[TimeStage]:
        spec = self.workshop.space.spec
        if spec.recommend.cost != "latency":
            return []
        row = self._heat(design if design.kept or design.int8 else design.network)
        model = row.evaluate.model if design.kept or design.int8 else row.evaluate.model.origin
        return [TimeStage.of(model, FOR_SEARCH, spec.timing, row.time.hardware, self.store)]

    def _cost(self, design: Design) -> float:
        kind = self.workshop.space.spec.recommend.cost
        for stage in self._timing(design):
            return stage.result(self.store).latency_ms if self.store.find(stage) else float("inf")
        if design in self._screens:
            screened = self._screens[design].result(self.store)
            return screened.macs if kind == "macs" else 4 * screened.params
        made = self._heat(design).evaluate.model.result(self.store)
        return made.macs if kind == "macs" else made.bytes

    def _spread(self, designs: list[Design], count: int) -> list[Design]:
        return picking.spread(designs, self._hopes(self._tried), count)

    @property
    def _from_scratch(self) -> list[Design]:
        variant = self.workshop.variants.get(FIBERNET)
        return [Design(name=FIBERNET, size=size) for size in variant.inspections] if variant else []

    def _steps(self, finalists: list[Design]) -> list[SearchStep]:
        designs = list(dict.fromkeys([*self._screened, *self._entered]))
        runs = [self._heat(design).run for design in designs]
        titles = dict(zip(designs, plain_names(runs, sized=True), strict=True))
        steps = [
            SearchStep(
                round=SCREEN,
                title=titles[design],
                accuracy=accuracy,
                images=self._screens[design].result(self.store).images,
                cost=cost,
                kept=design in self._entered,
            )
            for design, (accuracy, cost) in self._screened.items()
        ]
        went_on = {*finalists, *(design.origin for design in self._entered)}
        for design, name in self._entered.items():
            evaluate, standing = self._heat(design).evaluate, self._tried.get(design)
            judges = evaluate.test if self.judging.in_folds else evaluate.val
            step = SearchStep(
                round=name,
                title=titles[design],
                origin=titles[design.origin] if design.origin else "",
                accuracy=standing.accuracy if standing else None,
                images=self.workshop.space.data.count(judges),
                cost=standing.cost if standing else None,
                kept=design in went_on,
            )
            steps.append(step)
        return steps

    def _look_ahead(self, now: str) -> None:
        """Says what each round holds, and guesses the seconds of those that are still to draw."""
        space, allowance = self.workshop.space, self.workshop.space.allowance
        seconds = sorted(self._heat(design).evaluate.model.seconds for design in self._screens)
        small, large = seconds[len(seconds) // 3], seconds[-1]
        judged = FOLDS - 1 + 1.5 * space.spec.repeats if self.judging.in_folds else 0
        taught = PUPIL_LENGTH if allowance.pupils else 1
        pruned = allowance.pruned * len(allowance.kept)
        rounds = {
            SCREEN: (f"{len(self._screens)} pretrained networks and sizes, by frozen features", 0),
            TUNE: (
                f"up to {allowance.ceilings + allowance.contenders} of them, and FiberNet",
                allowance.ceilings * large + (allowance.contenders + 1) * small + judged * large,
            ),
            TEACH: (
                f"up to {allowance.pupils} cheaper ones learn from the most accurate",
                allowance.pupils and allowance.pupils * taught * small + (1 + judged) * large / 2,
            ),
            PRUNE: (f"{pruned} by ace-do, then fine-tuned", pruned * TUNING_LENGTH * small),
            INT8: ("each that is near the front", 30 * space.int8),
            FINALS: (
                f"up to {allowance.finalists + 1} trainings, judged as any sweep's candidates",
                judged * allowance.finalists * taught * small,
            ),
        }
        held = [
            (name, text)
            for name, (text, guess) in rounds.items()
            if guess or name in (SCREEN, FINALS)
        ]
        self.plan.rounds = [f"{name}: {text}" + " (next)" * (name == now) for name, text in held]
        self.plan.unplanned = sum(rounds[name][1] for name in ROUNDS[ROUNDS.index(now) + 1 :])
        trainings = allowance.contenders + allowance.pupils + pruned + judged * allowance.finalists
        sizes = [self._heat(design).evaluate.model.disk for design in self._screens]
        self.plan.unplanned_disk = round(trainings * median(sizes)) * (now == SCREEN)
