"""The stages behind each row of the results, for one model, image size and repeat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

from ace_ray.pruning.names import refits_by_default
from ace_ray.recipe import Augment, Recipe, is_uneven
from analysis.records import Run, Scalar
from analysis.resolution import FOLDS
from sweeps.planning.data import SweepData
from sweeps.planning.rows import ResultRow
from sweeps.planning.variants import Variant, code_of
from sweeps.spec.pruning import Budget, PruneSettings
from sweeps.spec.schema import Spec
from sweeps.spec.training import FinetuneSettings
from sweeps.stages.evaluate import EvaluateStage
from sweeps.stages.features import FeaturesStage
from sweeps.stages.inspect import Inspection, Layers
from sweeps.stages.lesson import Lesson
from sweeps.stages.model import ModelStage
from sweeps.stages.nets import Code, Start
from sweeps.stages.prune import PruneStage
from sweeps.stages.quantize import QuantizeStage
from sweeps.stages.score import ScoreStage
from sweeps.stages.shards import Part
from sweeps.stages.teach import TeachStage
from sweeps.stages.time import TimeStage
from sweeps.stages.train import TrainStage
from sweeps.stages.widths import WidthsStage
from sweeps.store.keys import digest
from sweeps.store.store import Store

TRAINING_PASSES, SCORE_PASSES, REFIT_PASSES = 3, 3, 8  # what each costs, in forward passes
WEIGHT_COPIES, ACTIVATION_BYTES = 6, 12  # with gradients and moments; with norm and activation

Point = dict[str, Any]  # one value for each setting of a section


@dataclass(frozen=True, kw_only=True)
class _Cut:
    """One point of the pruning grid, before fine-tuning."""

    criterion: Code
    threshold: float | None
    amount: float | Budget
    refit: bool


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """One training, and the models that are pruned or quantised from it."""

    spec: Spec
    data: SweepData
    store: Store
    hardware: str  # what models are timed on
    variant: Variant
    size: int
    point: Point
    repeat: int = 0
    fold: int | None = None  # if given, it trains without that fold, and is scored on it
    teachers: Mapping[str, Lineage] = field(default_factory=dict)  # by label, in any repeat

    @cached_property
    def facts(self) -> Inspection:
        """What inspecting the model found; nothing if it is broken."""
        stage = self.variant.inspections[self.size]
        return stage.result(self.store) if self.store.find(stage) else Inspection()

    @cached_property
    def trained(self) -> ResultRow:
        model, net = self._train, self._train.start.net
        weights = {"weights": model.start.weights.source} if model.start.weights else {}
        run = Run(
            key="",
            model=self.variant.label,
            repeat=self.repeat,
            axes=self.variant.axes | self._axes,
            settings={"size": self.size, **net.options, **_settings(model.lesson)} | weights,
            teacher=self._teacher_of(model.lesson, self.point),
            seed=model.start.seed,
        )
        return self._row(run, model, next(iter(model.lesson.features), None))

    def pruned(self, prune: PruneSettings) -> Iterator[ResultRow]:
        tunings = _tunings(prune.finetune, self.point)
        for cut, tuning in product(_cuts(prune, self.variant), tunings):
            axes = {
                f"finetune_{axis}": tuning[axis] if tuning["epochs"] else None
                for axis in prune.finetune.axes()
                if axis != "epochs"
            }
            if len(prune.threshold) > 1:
                axes["threshold"] = cut.threshold
            layers = prune.layers if isinstance(prune.layers, str) else tuple(prune.layers)
            yield self._pruned(cut, layers, tuning, axes)

    def quantized(self, row: ResultRow) -> ResultRow:
        """One of its own rows, in int8."""
        model, calibration = row.evaluate.model, self._part("calibration")
        title = f"{model.title} int8"
        stage = QuantizeStage(model=model, calibration=calibration, title=title, seconds=2)
        return self._row(replace(row.run, int8=True, parent=row.run.key), stage, None)

    def in_folds(self) -> list[Lineage]:
        return [replace(self, repeat=0, fold=fold) for fold in range(FOLDS)]

    @property
    def _axes(self) -> dict[str, Scalar]:
        sizes = {"size": self.size} if len(self.variant.inspections) > 1 else {}
        return {axis: self.point[axis] for axis in self.variant.train.axes()} | sizes

    @cached_property
    def _train(self) -> TrainStage:
        net = self.variant.inspections[self.size].net
        draw = self.repeat if self.fold is None else f"fold {self.fold}"
        seed = int(digest([self.spec.seed, net.code.name, draw]), 16) % 2**31
        start = Start(net=net, weights=self.variant.weights, seed=seed)
        lesson = self._lesson(self.point, _untrained_trunk(start))
        return TrainStage(
            start=start,
            lesson=lesson,
            title=self._title(*_pairs(self._axes)),
            seconds=self._lesson_seconds(lesson),
            disk=self.facts.bytes,
            memory=self._memory(lesson),
        )

    def _pruned(
        self, cut: _Cut, layers: Layers, tuning: Point, axes: dict[str, Scalar]
    ) -> ResultRow:
        model, parent = self._train, self.trained.run
        # Cached features serve as long as neither pruning nor learning touches the convolutions.
        head_only = bool(self.facts.head) and set(self.facts.prunable) <= set(self.facts.head)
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
            teacher=self._teacher_of(lesson, tuning) or parent.teacher,
        )
        calibrating = self._seconds(self._part("calibration"), bool(on_head))
        score = ScoreStage(
            model=model,
            criterion=cut.criterion,
            layers=layers,
            threshold=cut.threshold,
            calibration=self._part("calibration"),
            features=features if on_head else None,
            on_head=on_head,
            title=self._title(run.criterion),
            seconds=SCORE_PASSES * calibrating,
        )
        title = self._title(
            run.criterion,
            run.budget or f"{run.ratio * 100:g}%",
            "refit" if cut.refit else "",
            f"tuned {run.finetune_epochs}" if lesson else "",
            *_pairs(axes),
        )
        stage = PruneStage(
            score=score,
            ratio=ratio,
            budget=budget,
            widths=WidthsStage.for_budget(score, budget, self.spec.timing, self.hardware),
            refit=cut.refit,
            lesson=lesson,
            title=title,
            seconds=REFIT_PASSES * cut.refit * calibrating + self._lesson_seconds(lesson),
            memory=self._memory(lesson),
            disk=round(self.facts.bytes * min((budget or {"": 1 - (ratio or 0)}).values())),
        )
        return self._row(run, stage, features if not lesson or lesson.freeze else None)

    def _lesson(self, point: Point, trunk: Start | TrainStage | None) -> Lesson:
        recipe = Recipe(**{each.name: point[each.name] for each in fields(Recipe)})
        if recipe.optimizer != "sgd":
            recipe = replace(recipe, momentum=Recipe.momentum)
        augment, features = point["augment"], []
        teaching = self._teaching(point) if point["teacher"] and recipe.epochs else ()
        balanced = point["balance"]
        if balanced == "auto":
            balanced = is_uneven(self.data.class_counts("train"))
        if point["freeze"] and trunk and not teaching:
            views = 0 if augment == "none" else min(point["views"], recipe.epochs)
            features = [self._view(trunk, augment, view) for view in range(views + 1)]
        return Lesson(
            recipe=recipe,
            augment=augment,
            freeze=point["freeze"],
            views=len(teaching or features[1:]),
            teaching=teaching,
            balanced=balanced,
            distill=point.get("distill", False),
            train=self._part("train"),
            val=self._part("val"),
            features=tuple(features),
        )

    def _teaching(self, point: Point) -> tuple[TeachStage, ...]:
        """The teacher is of the same repeat or fold, so it has not met the images that judge."""
        teacher = replace(self.teachers[point["teacher"]], repeat=self.repeat, fold=self.fold)
        views = 1 if point["augment"] == "none" else min(point["views"], point["epochs"])
        model, images = teacher._train, teacher._part("train")
        return tuple(
            TeachStage(
                teacher=model,
                images=images,
                augment=point["augment"],
                view=view,
                title=f"{model.title} view {view}",
                seconds=teacher._seconds(images),
            )
            for view in range(1, views + 1)
        )

    def _teacher_of(self, lesson: Lesson | None, point: Point) -> str:
        return self.teachers[point["teacher"]].variant.label if lesson and lesson.teaching else ""

    def _view(self, trunk: Start | TrainStage, augment: Augment, view: int) -> FeaturesStage:
        images = self.data.part(self.size, "train" if view else "all")
        return FeaturesStage(
            trunk=trunk,
            table=self.data.table(self.size),
            images=images,
            augment=augment if view else "none",
            view=view,
            seconds=self._seconds(images),
            memory=self._memory(None),
            disk=len(self.data.catalogue.entries) * self.facts.feature_values * (2 if view else 4),
            title=f"{self.variant.label} view {view}",
        )

    def _row(self, run: Run, model: ModelStage, features: FeaturesStage | None) -> ResultRow:
        val, test = self._part("val"), self._part("test" if self.fold is None else "held_out")
        rows = self.data.ids_digest(val, test)
        evaluate = EvaluateStage(
            model=model,
            val=val,
            test=test,
            rows=rows,
            features=features,
            title=model.title,
            seconds=sum(self._seconds(part, bool(features)) for part in (val, test)),
        )
        time = TimeStage.of(model, self.repeat, self.spec.timing, self.hardware, self.store)
        run = replace(run, key=evaluate.key)
        return ResultRow(run=run, evaluate=evaluate, time=time, train=self._part("train"))

    def _seconds(self, images: Part, head_only: bool = False) -> float:
        """Of one forward pass."""
        each = self.facts.head_seconds if head_only else self.facts.whole_seconds
        return self.data.count(images) * each

    def _lesson_seconds(self, lesson: Lesson | None) -> float:
        if not lesson:
            return 0
        train, val = (self._seconds(p, bool(lesson.features)) for p in (lesson.train, lesson.val))
        passes = 1 + (TRAINING_PASSES - 1) * (1 - lesson.recipe.frozen_share) ** 2
        return lesson.recipe.epochs * (passes * train + val)

    def _memory(self, lesson: Lesson | None) -> int:
        batch = lesson.recipe.batch_size if lesson else 0
        return WEIGHT_COPIES * self.facts.bytes + ACTIVATION_BYTES * batch * self.facts.activations

    def _part(self, split: str) -> Part:
        return self.data.part(self.size, split, self.repeat, self.fold)

    def _title(self, *words: str) -> str:
        draw = f"#{self.repeat}" if self.fold is None else f"fold {self.fold + 1}"
        return " ".join(filter(None, [self.variant.label, *words, draw]))


def _cuts(prune: PruneSettings, variant: Variant) -> Iterator[_Cut]:
    for name in prune.criteria:
        criterion = variant.criteria.get(name) or code_of(name)
        thresholds = prune.threshold if name == "ace" else [None]
        refits = prune.refit or [refits_by_default(name)]
        for amount, threshold, refit in product(prune.amounts, thresholds, refits):
            yield _Cut(criterion=criterion, threshold=threshold, amount=amount, refit=refit)


def _tunings(finetune: FinetuneSettings, trained_by: Point) -> list[Point]:
    own = {"epochs", "schedule", *finetune.model_fields_set}
    inherited = {name: value for name, value in trained_by.items() if name not in own}
    if "teacher" in own and not trained_by["teacher"]:
        inherited.pop("views", None)  # those were for frozen convolutions
    tunings = [point | inherited for point in finetune.points()]
    return [tuning | {"teacher": None} if tuning["distill"] else tuning for tuning in tunings]


def _untrained_trunk(start: Start) -> Start:
    """Loaded convolutions are the same in every repeat, so all repeats share their features."""
    return replace(start, seed=0) if start.weights else start


def _settings(lesson: Lesson) -> dict[str, Scalar]:
    chosen = ("augment", "freeze", "views", "distill")
    settings = asdict(lesson.recipe) | {name: vars(lesson)[name] for name in chosen}
    return settings | ({"balanced": True} if lesson.balanced else {})


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items() if value is not None]


def with_folds(lineage: Lineage, rows_of: Callable[[Lineage], list[ResultRow]]) -> list[ResultRow]:
    """Its rows, each with the evaluations of the same candidate in every fold."""
    together = zip(rows_of(lineage), *map(rows_of, lineage.in_folds()), strict=True)
    return [replace(row, folds=tuple(f.evaluate for f in folds)) for row, *folds in together]
