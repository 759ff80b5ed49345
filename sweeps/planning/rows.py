"""The stages behind each row of the results, for one model at one image size and repeat."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

from ace_ray.recipe import Augment, Recipe
from analysis.records import Run, Scalar
from sweeps.planning.data import Data
from sweeps.planning.variants import Entrant, code_of
from sweeps.spec.schema import Budget, Finetune, Spec
from sweeps.spec.schema import Prune as PruneSpec
from sweeps.stages import Code, Evaluate, Features, Lesson, Part, Prune, Score, Start, Time, Train
from sweeps.store.keys import digest
from sweeps.store.store import Store

Point = dict[str, Any]  # one value for each setting of a section


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One row of the results."""

    run: Run
    evaluate: Evaluate
    time: Time
    work: float  # in multiply-adds, roughly: to start the longest first, and for the estimate


@dataclass(frozen=True, kw_only=True)
class _Cut:
    """One point of the pruning grid, before fine-tuning."""

    criterion: Code
    threshold: float | None
    amount: float | Budget
    refit: bool


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """One training, and the models that are pruned from it."""

    spec: Spec
    data: Data
    store: Store
    hardware: str  # what models are timed on
    entrant: Entrant
    size: int
    point: Point
    repeat: int

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What inspecting the model found; nothing if it is broken."""
        manifest = self.store.find(self.entrant.inspections[self.size])
        return manifest.result if manifest else {}

    @cached_property
    def trained(self) -> Cell:
        model, net = self._train, self._train.start.net
        run = Run(
            key="",
            model=self.entrant.label,
            repeat=self.repeat,
            axes=self.entrant.axes | self._axes,
            settings={"size": self.size, **net.options, **_settings(model.lesson)},
            seed=model.start.seed,
        )
        return self._cell(run, model, next(iter(model.lesson.features), None))

    def pruned(self, prune: PruneSpec) -> Iterator[Cell]:
        tunings = _tunings(prune.finetune, self.point)
        for cut, tuning in product(_cuts(prune), tunings):
            axes = {
                f"finetune_{axis}": tuning[axis] if tuning["epochs"] else None
                for axis in prune.finetune.axes()
                if axis != "epochs"
            }
            if len(prune.threshold) > 1:
                axes["threshold"] = cut.threshold
            yield self._pruned(cut, tuning, axes)

    @property
    def _axes(self) -> dict[str, Scalar]:
        sizes = {"size": self.size} if len(self.spec.data.sizes) > 1 else {}
        return {axis: self.point[axis] for axis in self.spec.train.axes()} | sizes

    @cached_property
    def _train(self) -> Train:
        net = self.entrant.inspections[self.size].net
        seed = int(digest([self.spec.seed, net.code.name, self.repeat]), 16) % 2**31
        start = Start(net=net, weights=self.entrant.weights, seed=seed)
        lesson = self._lesson(self.point, _untrained_trunk(start))
        return Train(start=start, lesson=lesson, title=self._title(*_pairs(self._axes)))

    def _pruned(self, cut: _Cut, tuning: Point, axes: dict[str, Scalar]) -> Cell:
        model, parent = self._train, self.trained.run
        layers = self.entrant.inspections[self.size].layers
        assert layers
        # Cached features serve as long as neither pruning nor learning touches the convolutions.
        head_only = set(self.facts["prunable"]) <= set(self.facts["head"])
        trunk = _untrained_trunk(model.start) if model.lesson.freeze else model
        lesson = self._lesson(tuning, trunk if head_only else None) if tuning["epochs"] else None
        cached = head_only and (model.lesson.freeze or bool(lesson and lesson.freeze))
        features = self._view(trunk, "none", 0) if cached else None
        ratio, budget = None, None
        if isinstance(cut.amount, Budget):
            budget = cut.amount.model_dump(exclude_none=True)
        else:
            ratio = cut.amount
        on_head = cached and not budget  # a budget is a share of the whole model
        tuned = {f"finetune_{k}": v for k, v in (_settings(lesson) if lesson else {}).items()}
        run = replace(
            parent,
            criterion=cut.criterion.name,
            ratio=ratio or 0.0,
            budget=", ".join(_pairs(budget or {})),
            refit=cut.refit,
            finetune_epochs=tuning["epochs"],
            axes=parent.axes | axes,
            settings=parent.settings | {"layers": str(layers), "threshold": cut.threshold} | tuned,
            parent=parent.key,
        )
        score = Score(
            model=model,
            criterion=cut.criterion,
            layers=layers,
            threshold=cut.threshold,
            calibration=self._part("calibration"),
            features=features if on_head else None,
            on_head=on_head,
            title=self._title(run.criterion),
        )
        title = self._title(
            run.criterion,
            run.budget or f"{run.ratio * 100:g}%",
            "refit" if cut.refit else "",
            f"tuned {run.finetune_epochs}" if lesson else "",
            *_pairs(axes),
        )
        stage = Prune(
            score=score, ratio=ratio, budget=budget, refit=cut.refit, lesson=lesson, title=title
        )
        return self._cell(run, stage, features if not lesson or lesson.freeze else None)

    def _lesson(self, point: Point, trunk: Start | Train | None) -> Lesson:
        recipe = Recipe(**{each.name: point[each.name] for each in fields(Recipe)})
        if recipe.optimizer != "sgd":
            recipe = replace(recipe, momentum=Recipe.momentum)
        augment, features = point["augment"], []
        if point["freeze"] and trunk:
            views = 0 if augment == "none" else min(point["views"], recipe.epochs)
            features = [self._view(trunk, augment, view) for view in range(views + 1)]
        return Lesson(
            recipe=recipe,
            augment=augment,
            freeze=point["freeze"],
            views=len(features[1:]),
            distill=point.get("distill", False),
            train=self._part("train"),
            val=self._part("val"),
            features=tuple(features),
        )

    def _view(self, trunk: Start | Train, augment: Augment, view: int) -> Features:
        images = self.data.part(self.size, "train" if view else "all")
        return Features(
            trunk=trunk,
            table=self.data.tables[self.size],
            images=images,
            augment=augment if view else "none",
            view=view,
            work=self.data.count(images) * self.facts.get("work", 0),
            title=f"{self.entrant.label} view {view}",
        )

    def _cell(self, run: Run, model: Train | Prune, features: Features | None) -> Cell:
        val, test = self._part("val"), self._part("test")
        rows = self.data.ids_digest(val, test)
        evaluate = Evaluate(
            model=model, val=val, test=test, rows=rows, features=features, title=model.title
        )
        made = self.store.find(model)
        time = Time(
            architecture=made.result["architecture"] if made else model.key,
            repeat=self.repeat,
            hardware=self.hardware,
            model=model,
            title=model.title,
            **self.spec.timing.model_dump(),
        )
        passes = self.data.count(val) + self.data.count(test)
        if lesson := model.lesson:
            passes += 3 * lesson.recipe.epochs * self.data.count(lesson.train)
        work = passes * self.facts.get("head_work" if features else "work", 0)
        return Cell(run=replace(run, key=evaluate.key), evaluate=evaluate, time=time, work=work)

    def _part(self, split: str) -> Part:
        return self.data.part(self.size, split, self.repeat)

    def _title(self, *words: str) -> str:
        return " ".join(filter(None, [self.entrant.label, *words, f"#{self.repeat}"]))


def _cuts(prune: PruneSpec) -> Iterator[_Cut]:
    for name in prune.criteria:
        criterion = code_of(name)
        thresholds = prune.threshold if name == "ace" else [None]
        refits = prune.refit or [name == "ace-do"]
        for amount, threshold, refit in product(prune.amounts, thresholds, refits):
            yield _Cut(criterion=criterion, threshold=threshold, amount=amount, refit=refit)


def _tunings(finetune: Finetune, trained_by: Point) -> list[Point]:
    own = {"epochs", "schedule", *finetune.model_fields_set}
    inherited = {name: value for name, value in trained_by.items() if name not in own}
    return [point | inherited for point in finetune.points()]


def _untrained_trunk(start: Start) -> Start:
    """Loaded convolutions are the same in every repeat, so all repeats share their features."""
    return replace(start, seed=0) if start.weights else start


def _settings(lesson: Lesson) -> dict[str, Scalar]:
    chosen = ("augment", "freeze", "views", "distill")
    return asdict(lesson.recipe) | {name: getattr(lesson, name) for name in chosen}


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items() if value is not None]
