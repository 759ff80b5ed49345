"""From a spec to stages with content keys.

Some keys wait for a result: splits for decoding, pruning for each model's best setting on
validation, timing for the pruned shapes. So a plan is a function of the spec and the store, drawn
again after each phase. Until a result is there, a placeholder stands in, which matches nothing
stored.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product
from statistics import fmean
from typing import Any

from ace_ray.recipe import Recipe
from analysis.records import Run, Scalar
from sweeps.data import Data
from sweeps.entrants import Entrant, code_of
from sweeps.keys import Stage, digest
from sweeps.spec import Budget, Spec
from sweeps.spec import Prune as PruneSpec
from sweeps.stages import Evaluate, Features, Lesson, Prune, Score, Start, Time, Train
from sweeps.store import Store


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One row of the results."""

    run: Run
    evaluate: Evaluate
    time: Time
    work: float  # a rough measure, to start the longest first and to estimate the time left


@dataclass(frozen=True, kw_only=True)
class Plan:
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def stages(self, cells: list[Cell] | None = None) -> list[Stage]:
        """Every stage that the cells need, once, each after those that it needs."""
        found: dict[str, Stage] = {}

        def visit(stage: Stage) -> None:
            if stage.key not in found:
                for need in stage.needs:
                    visit(need)
                found[stage.key] = stage

        for cell in self.cells if cells is None else cells:
            visit(cell.evaluate)
            visit(cell.time)
        return list(found.values())


@dataclass(frozen=True, kw_only=True)
class Planner:
    spec: Spec
    data: Data
    entrants: list[Entrant]
    store: Store
    hardware: str  # what models are timed on

    def plan(self) -> Plan:
        plan = Plan()
        for entrant in self.entrants:
            settings = list(product(self.spec.data.sizes, self.spec.train.points()))
            trained = [
                [self._trained(entrant, size, point, repeat) for repeat in range(self.spec.repeats)]
                for size, point in settings
            ]
            best = max(range(len(settings)), key=lambda n: self._standing(trained[n]))
            cells = [*trained[best]]
            for losers in trained[:best] + trained[best + 1 :]:
                cells += [replace(cell, run=replace(cell.run, ranked=False)) for cell in losers]
            if self.spec.prune and self._can_prune(entrant, settings[best][0], plan.notes):
                for parent in trained[best]:
                    cells += self._pruned(entrant, parent, settings[best][1], self.spec.prune)
            # Settings that change nothing, such as Adam's momentum, give one key and so one row.
            distinct: dict[str, Cell] = {}
            for cell in cells:
                distinct.setdefault(cell.run.key, cell)
            plan.cells.extend(distinct.values())
        return plan

    def _standing(self, repeats: list[Cell]) -> tuple[int, float]:
        """A setting that failed in some repeat loses to any that did not."""
        done = filter(None, (self.store.find(cell.evaluate) for cell in repeats))
        scores = [manifest.result["val_top1"] for manifest in done]
        return len(scores), fmean(scores or [0])

    def _facts(self, entrant: Entrant, size: int) -> dict[str, Any]:
        manifest = self.store.find(entrant.inspections[size])
        return manifest.result if manifest else {}

    def _can_prune(self, entrant: Entrant, size: int, notes: list[str]) -> bool:
        if not (facts := self._facts(entrant, size)):
            return False
        for reason in dict.fromkeys(facts["skipped"].values()):
            layers = [layer for layer, why in facts["skipped"].items() if why == reason]
            notes.append(f"{entrant.label}: not pruned: {', '.join(layers)} ({reason}).")
        if not facts["prunable"]:
            kind = entrant.inspections[size].layers
            notes.append(
                f"{entrant.label} stays unpruned: it has no hidden layer for layers: {kind}."
            )
        return bool(facts["prunable"])

    def _trained(self, entrant: Entrant, size: int, point: dict[str, Any], repeat: int) -> Cell:
        net = entrant.inspections[size].net
        seed = int(digest([self.spec.seed, net.code.name, repeat]), 16) % 2**31
        start = Start(net=net, weights=entrant.weights, seed=seed)
        lesson = self._lesson(point, size, repeat, _trunk_of(start))
        axes = {**entrant.axes, **{axis: point[axis] for axis in self.spec.train.axes()}}
        if len(self.spec.data.sizes) > 1:
            axes["size"] = size
        title = _title(entrant.label, *_pairs(axes, without=entrant.axes), f"#{repeat}")
        stage = Train(start=start, lesson=lesson, title=title)
        settings = {"size": size, **net.options, **_settings(lesson)}
        run = Run(
            key="", model=entrant.label, repeat=repeat, axes=axes, settings=settings, seed=seed
        )
        return self._cell(entrant, run, stage, lesson.features[0] if lesson.features else None)

    def _pruned(
        self, entrant: Entrant, parent: Cell, trained_by: dict[str, Any], prune: PruneSpec
    ) -> Iterator[Cell]:
        model, repeat = parent.evaluate.model, parent.run.repeat
        assert isinstance(model, Train)
        size = model.start.net.size
        inspection, facts = entrant.inspections[size], self._facts(entrant, size)
        assert inspection.layers
        trunk = _trunk_of(model.start) if model.lesson.freeze else model
        head_only = set(facts["prunable"]) <= set(facts["head"])
        inherited = {
            name: value
            for name, value in trained_by.items()
            if name not in {"epochs", "schedule", *prune.finetune.model_fields_set}
        }
        tunings = [point | inherited for point in prune.finetune.points()]
        for name, amount, tuning in product(prune.criteria, prune.amounts, tunings):
            criterion = code_of(name)
            lesson = self._lesson(tuning, size, repeat, trunk if head_only else None)
            tuned = lesson if tuning["epochs"] else None
            cached = head_only and (model.lesson.freeze or bool(tuned and tuned.freeze))
            features = self._view(trunk, size, "none", 0) if cached else None
            budget = amount.model_dump(exclude_none=True) if isinstance(amount, Budget) else None
            on_head = cached and not budget  # a budget is a share of the whole model
            thresholds = prune.threshold if name == "ace" else [None]
            for threshold, refit in product(thresholds, prune.refit or [name == "ace-do"]):
                axes = {
                    f"finetune_{axis}": tuning[axis] if tuned else None
                    for axis in prune.finetune.axes()
                    if axis != "epochs"
                }
                axes |= {"threshold": threshold} if len(prune.threshold) > 1 else {}
                settings = {f"finetune_{k}": v for k, v in _settings(lesson).items() if tuned}
                run = replace(
                    parent.run,
                    criterion=criterion.name,
                    ratio=0.0 if isinstance(amount, Budget) else amount,
                    budget=", ".join(_pairs(budget or {})),
                    refit=refit,
                    finetune_epochs=tuning["epochs"],
                    axes=parent.run.axes | axes,
                    settings=parent.run.settings
                    | {"layers": str(prune.layers), "threshold": threshold, **settings},
                    parent=parent.run.key,
                )
                score = Score(
                    model=model,
                    criterion=criterion,
                    layers=inspection.layers,
                    threshold=threshold,
                    calibration=self.data.part(size, "calibration", repeat),
                    features=features if on_head else None,
                    on_head=on_head,
                    title=_title(run.model, run.criterion, f"#{repeat}"),
                )
                stage = Prune(
                    score=score,
                    ratio=None if budget else run.ratio,
                    budget=budget,
                    refit=refit,
                    lesson=tuned,
                    title=_title(
                        run.model,
                        run.criterion,
                        run.budget or f"{run.ratio * 100:g}%",
                        "refit" * refit,
                        f"tuned {run.finetune_epochs}" * bool(tuned),
                        *_pairs(axes),
                        f"#{repeat}",
                    ),
                )
                same_trunk = not tuned or tuned.freeze
                yield self._cell(entrant, run, stage, features if same_trunk else None)

    def _lesson(
        self, point: dict[str, Any], size: int, repeat: int, trunk: Start | Train | None
    ) -> Lesson:
        recipe = Recipe(**{each.name: point[each.name] for each in fields(Recipe)})
        if recipe.optimizer != "sgd":
            recipe = replace(recipe, momentum=Recipe.momentum)
        augment, features = point["augment"], []
        if point["freeze"] and trunk:
            views = 0 if augment == "none" else min(point["views"], recipe.epochs)
            features = [self._view(trunk, size, augment, view) for view in range(views + 1)]
        return Lesson(
            recipe=recipe,
            augment=augment,
            freeze=point["freeze"],
            views=len(features[1:]),
            distill=point.get("distill", False),
            train=self.data.part(size, "train", repeat),
            val=self.data.part(size, "val", repeat),
            features=tuple(features),
        )

    def _view(self, trunk: Start | Train, size: int, augment: Any, view: int) -> Features:
        name = trunk.subject if isinstance(trunk, Train) else trunk.net.code.name
        return Features(
            trunk=trunk,
            table=self.data.tables[size],
            images=self.data.part(size, "train" if view else "all"),
            augment=augment if view else "none",
            view=view,
            title=f"{name} view {view}",
        )

    def _cell(
        self, entrant: Entrant, run: Run, model: Train | Prune, features: Features | None
    ) -> Cell:
        size = model.start.net.size
        val, test = (self.data.part(size, split, run.repeat) for split in ("val", "test"))
        rows = self.data.ids_digest(val, test)
        evaluate = Evaluate(
            model=model, val=val, test=test, rows=rows, features=features, title=model.title
        )
        made = self.store.find(model)
        time = Time(
            architecture=made.result["architecture"] if made else model.key,
            repeat=run.repeat,
            hardware=self.hardware,
            model=model,
            title=model.title,
            **self.spec.timing.model_dump(),
        )
        passes = self.data.count(val) + self.data.count(test)
        if lesson := model.lesson:
            passes += 3 * lesson.recipe.epochs * self.data.count(lesson.train)
        work = passes * self._facts(entrant, size).get("work", 1)
        return Cell(run=replace(run, key=evaluate.key), evaluate=evaluate, time=time, work=work)


def _trunk_of(start: Start) -> Start:
    """Loaded convolutions are the same in every repeat, so all repeats share their features."""
    return replace(start, seed=0) if start.weights else start


def _settings(lesson: Lesson) -> dict[str, Scalar]:
    chosen = ("augment", "freeze", "views", "distill")
    return asdict(lesson.recipe) | {name: getattr(lesson, name) for name in chosen}


def _pairs(values: dict[str, Any], without: Any = ()) -> list[str]:
    return [f"{k}={v}" for k, v in values.items() if k not in without and v is not None]


def _title(*words: str) -> str:
    return " ".join(filter(None, words))
