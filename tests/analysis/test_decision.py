from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from ace_ray import delimited
from analysis.decision.candidates import gather
from analysis.decision.findings import Findings
from analysis.decision.names import model_name, plain_names
from analysis.errors import AnalysisError
from analysis.inputs.latencies import read_latencies
from analysis.records import Goal, Run, SearchRecord, SearchStep
from analysis.report.digest import summarise
from analysis.report.methods import methods
from analysis.report.writing import write_results
from analysis.study import Result, Study
from benchmarks.report_speed import MODELS, simulated_study


@pytest.fixture(scope="module")
def study():
    """Each model is about 1.5 points worse than the one before, and faster."""
    return simulated_study(repeats=5, images=2000)


def edit(study, chosen, change):
    results = [change(r) if chosen(r.run.key) else r for r in study.results]
    return Study(sweep=replace(study.sweep, runs=[r.run for r in results]), results=results)


def scored(result, **changes):
    return replace(result, outcome=replace(result.outcome, **changes))


def decide(study, device=None, **goal):
    field = gather(study)
    found = Findings(study.sweep, field, Goal(**goal), device) if field.ranked else None
    return found, summarise(field, found, Path("report.html"), "--home /x")


def choice(study, **options):
    found, _ = decide(study, **options)
    return found.candidates[found.recommendation.choice].code


def test_the_cheapest_within_the_margin_is_chosen(study):
    assert choice(study, margin=0.005) == "vgg_mini"
    assert choice(study, margin=0.035) == "fibernet"
    assert choice(study, margin=0.08) == "resnet18"
    _, summary = decide(study, margin=0.08)
    assert "13\N{MULTIPLICATION SIGN} smaller" in summary.details[0]
    assert summary.command == "ace-ray export simulated --out model.onnx --home /x"


def test_test_images_choose_nothing(study):
    def ruin(result):
        test = result.outcome.test
        return scored(result, test=replace(test, top=test.top[:, ::-1]))

    before = decide(study, margin=0.035)[1]
    after = decide(edit(study, lambda key: "fibernet" in key, ruin), margin=0.035)[1]
    assert (after.headline, after.run_id) == (before.headline, before.run_id)
    assert "do not bear the choice out" in after.doubts[-1]


def test_the_exported_repeat_has_the_median_validation_score(study):
    runs = sorted(study.results[:5], key=lambda result: result.measures["val_top1"])
    assert decide(study)[1].run_id == runs[2].run_id


def test_a_budget(study):
    assert choice(study, cost="bytes", budget=1e7, margin=0.005) == "fibernet"
    assert "not shown to be within" in decide(study, cost="bytes", budget=1e7)[1].headline
    summary = decide(study, budget=0.1)[1]
    assert "No model fits the budget of 0.100 ms" in summary.headline and not summary.command


def test_equal_costs_go_to_the_more_accurate(study):
    same = edit(study, bool, lambda result: scored(result, macs=5))
    assert choice(same, cost="macs", margin=0.5) == "vgg_mini"


def test_three_choices_each_with_its_own_export():
    study = simulated_study(images=2000, folded=True)
    costs = np.array([9.0, 4.0, 1.0])
    device = {r.run.key: costs[MODELS.index(r.run.model)] for r in study.results}
    found, summary = decide(study, device, margin=0.028)
    assert found.evidence.folded and len(found.evidence.images.rows) == 10_000
    assert [(c.role, c.name) for c in summary.choices] == [
        ("Most accurate", "VGG-Mini"),
        ("Recommended", "FiberNet"),
        ("Fastest worth having", "ResNet-18"),
    ]
    assert summary.choices[1].command == summary.command
    assert summary.choices[2].command.startswith(f"{summary.command} --run resnet18-")
    assert (found.recommendation.as_good == (found.recommendation.behind < 0.028)).all()


def test_validation_decides_unless_every_candidate_has_folds():
    study = simulated_study(folded=True)
    found, _ = decide(edit(study, "fibernet-0".__eq__, lambda r: scored(r, held_out=None)))
    seen = np.unique([r.outcome.val.rows for r in study.results])
    assert not found.evidence.folded and np.array_equal(found.evidence.images.rows, seen)


def test_the_default_margin_follows_the_images_and_their_groups():
    study = simulated_study(images=680, folded=True)
    found, summary = decide(study)
    assert found.margin == 0.019 and "least that 3,400 held-out images" in summary.doubts[0]
    data = replace(study.sweep.data, units=(np.arange(6 * 680) // 20).tolist())
    grouped, _ = decide(replace(study, sweep=replace(study.sweep, data=data)))
    assert grouped.margin > 0.06 and "unit of analysis" in methods(grouped)[0]


def answering(change):
    """Rewrites a run's validation answers, given its labels and its answers."""

    def rewrite(result):
        val = result.outcome.val
        return scored(result, val=replace(val, top=change(val.labels, val.top[:, 0])[:, None]))

    return rewrite


def test_a_model_at_chance_is_never_recommended(study):
    guess = answering(lambda labels, _: np.zeros_like(labels))
    assert choice(edit(study, lambda key: "resnet" in key, guess), margin=0.95) == "fibernet"
    summary = decide(edit(study, bool, guess))[1]
    assert "better than chance" in summary.headline and not summary.run_id + summary.command
    summary = decide(edit(study, lambda key: "resnet" in key, guess), budget=1)[1]
    assert "No model that beats chance fits" in summary.headline


def test_a_lost_class_bars_a_candidate_and_is_named(study):
    blind = answering(lambda _, answers: np.where(answers == 3, 4, answers))
    found, summary = decide(edit(study, lambda key: "resnet" in key, blind), margin=0.2)
    assert found.candidates[found.first].code == "fibernet"
    assert "ResNet-18 is passed over: it loses most of class 3." in summary.doubts
    summary = decide(edit(study, bool, blind))[1]
    assert all("class 3 (finds 0%)" in choice.warning for choice in summary.choices)
    assert not any(choice.warning for choice in decide(study)[1].choices)


def test_a_rare_class_makes_balanced_accuracy_decide(study):
    data = replace(study.sweep.data, counts=[1000] * 9 + [100])
    rare = replace(study, sweep=replace(study.sweep, data=data))
    assert decide(rare)[0].evidence.balanced and not decide(study)[0].evidence.balanced
    assert not decide(rare, measure="top1")[0].evidence.balanced
    found, summary = decide(study, measure="balanced")
    assert found.held[0] == pytest.approx(found.evidence.recall(0).mean())
    assert "balanced accuracy" in summary.choices[0].measure


def test_a_failed_timing_keeps_its_row_and_has_no_cost(study):
    untimed = edit(study, lambda key: "vgg" in key, lambda r: replace(r, timing=None))
    found, summary = decide(untimed, margin=0.005)
    assert found.goal.cost == "latency" and len(summary.rows) == 3
    assert summary.choices[0].recommended and summary.choices[0].costs["Latency"] == "not measured"
    assert choice(untimed, margin=0.08) == "resnet18"


def test_what_a_search_dropped_widens_the_bounds(study):
    def bound(images):
        steps = [SearchStep(round="first", title="a", images=images)]
        sweep = replace(study.sweep, search=SearchRecord(tried=40, steps=steps))
        return decide(replace(study, sweep=sweep))[0].recommendation.behind[1]

    assert decide(study)[0].recommendation.behind[1] < bound(100) < bound(100_000)


def test_names_are_plain_and_differ():
    names = ("timm/mobilenetv3_large_100.ra_in1k", "shufflenet_v2_x1_0", "vgg16", "resnetish")
    plain = ["MobileNetV3-Large", "ShuffleNetV2-X1.0", "VGG-16", "resnetish"]
    assert list(map(model_name, names)) == plain
    base = Run(key="", model="mobilenet_v2", repeat=0, settings={"size": 160})
    cut = replace(base, criterion="ace-do", budget="macs=0.6", refit=True, finetune_epochs=2)
    runs = [base, cut, replace(cut, int8=True), replace(base, teacher="resnet18")]
    assert plain_names(runs, sized=True) == [
        "MobileNetV2, 160 px",
        "MobileNetV2, 160 px, 40% pruned",
        "MobileNetV2, 160 px, 40% pruned, int8",
        "MobileNetV2, 160 px, taught by ResNet-18",
    ]
    runs += [replace(cut, **{k: v}) for k, v in {"refit": False, "finetune_epochs": 0}.items()]
    runs += [replace(cut, budget="", ratio=0.4), replace(base, model="timm/mobilenetv2_100.a")]
    assert len(set(plain_names(runs, sized=False))) == len(runs)


def test_the_methods_are_true_to_the_sweep():
    def taught(result):
        settings = result.run.settings | {"weights": "hf:timm/x", "train.lr": 0.5}
        return replace(result, run=replace(result.run, settings=settings, teacher="big"))

    study = edit(simulated_study(resplit=True), lambda key: "resnet" in key, taught)
    text = " ".join(methods(decide(study)[0]))
    assert (
        "ResNet-18 started from the weights hf:timm/x, and was taught by big (train.lr 0.5)" in text
    )
    assert "not independent of the recommendation" in text and "The test images took no" not in text


def test_extra_epochs_are_not_credited_to_pruning():
    study = simulated_study(["net"], variants=5)
    perfect = answering(lambda labels, _: labels)
    summary = decide(edit(study, lambda key: key.endswith("-5"), perfect))[1]
    assert "5 more epochs than net, so its lead over that model is no gain" in summary.details[1]


@pytest.mark.parametrize(
    ("options", "test"),
    [
        ({"repeats": 3}, "bootstrap of repeats and images"),
        ({"repeats": 3, "resplit": True}, "corrected resampled t-test"),
        ({"repeats": 1}, "McNemar's exact test"),
    ],
)
def test_the_verdict_fits_the_split(options, test):
    found, _ = decide(simulated_study(**options))
    assert found.differences.test == test
    assert found.over_images[1].value == pytest.approx(found.test)


def diverge(result):
    curve = [*result.outcome.curve[:-1], replace(result.outcome.curve[-1], train_loss=np.nan)]
    return scored(result, curve=curve)


def other_images(result):
    return scored(result, test=replace(result.outcome.test, rows=result.outcome.test.rows + 1))


@pytest.mark.parametrize(
    ("status", "change"),
    [
        ("Failed", lambda result: Result(run=result.run, failure="out of memory")),
        ("Diverged", diverge),
        ("Mismatched", other_images),
    ],
)
def test_a_bad_run_is_shown_and_its_candidate_is_not_ranked(study, status, change):
    found, summary = decide(edit(study, "vgg_mini-2".__eq__, change))
    assert [candidate.code for candidate in found.candidates] == ["fibernet", "resnet18"]
    assert summary.problems[0].startswith(f"{status}: VGG-Mini, repeat 2")
    assert "1 candidate" in summary.cautions[0] and found.repeats == 5


def test_an_interrupted_sweep_compares_the_repeats_that_all_finished(study):
    found, summary = decide(edit(study, "resnet18-4".__eq__, lambda r: Result(run=r.run)))
    assert (len(found.candidates), found.repeats) == (3, 4)
    assert "4 of 5 repeats" in summary.cautions[0] and "Missing" in summary.problems[0]


def test_no_finished_run(study):
    _, summary = decide(edit(study, bool, lambda result: Result(run=result.run)))
    assert "nothing to recommend" in summary.headline and len(summary.problems) == 3


def test_a_setting_that_lost_is_listed_but_not_ranked(study, tmp_path):
    def as_setting(result):
        best = result.run.model == "fibernet"
        axes = {"lr": 0.01 if best else 0.1, "size": 32}
        return replace(result, run=replace(result.run, model="net", axes=axes, ranked=best))

    study = edit(study, lambda key: "resnet" not in key, as_setting)
    field = gather(study)
    assert [c.code for c in field.ranked] == ["net", "resnet18"]
    assert [c.code for c in field.unranked] == ["net lr=0.1"]
    write_results(tmp_path / "results.csv", study, None)
    header, *rows = (tmp_path / "results.csv").read_text().splitlines()
    assert ",lr,size," in header and len(rows) == 15


def test_latencies_from_other_hardware_are_not_compared(study):
    def elsewhere(result):
        return replace(result, timing=replace(result.timing, latency_ms=0.001, hardware="card"))

    found, summary = decide(edit(study, lambda key: "vgg" in key, elsewhere), margin=0.08)
    assert found.goal.cost == "macs" and summary.headline.startswith("Use ResNet-18")
    assert "card are left out" in summary.cautions[0]
    assert list(found.everyone.rankings) == ["accuracy"]


@pytest.mark.parametrize("width", [80, 100, 120])
def test_the_terminal_table_fits_and_loses_no_digit(width):
    study = simulated_study(["[red]\x1b[2J", *MODELS[1:]], variants=40, pruned_models=1)
    _, summary = decide(study)
    console = Console(width=width)
    with console.capture() as capture:
        console.print(replace(summary, report="x" * 200))
    text, _, links = capture.get().partition("Export: ")
    lines = [line for line in text.splitlines() if "ace-ray export" not in line]
    assert text.startswith("Use ") and "Friedman" not in text
    assert max(map(len, lines)) <= width and f"Report: {'x' * 200}\n" in links
    assert "\N{HORIZONTAL ELLIPSIS}" not in text and "\x1b" not in text and "[red]" in text
    assert all(cell in text for row in summary.rows for cell in row[2:6])
    assert "36 more candidates" in " ".join(text.split())


@pytest.mark.parametrize(
    "text",
    [
        "model,latency_ms\nvgg_mini,1.5\nfibernet,20\n",
        "On the phone\n\nModel;Latency (ms);Note\nVGG_MINI;1,5 ms;warm\nfibernet;20;\nresnet18;;\n",
        "run_id,latency_ms\nvgg_mini-0,1\nvgg_mini-1,1.5\nvgg_mini-2,9\nfibernet-4,20\n",
    ],
)
def test_a_users_latencies_decide(study, tmp_path, text):
    (tmp_path / "phone.csv").write_text(text)
    found, summary = decide(
        study, read_latencies(delimited.read(tmp_path / "phone.csv"), study), margin=0.08
    )
    assert found.costs.chosen[:2].tolist() == [1.5, 20]
    assert summary.headline.startswith("Use VGG-Mini") and "1 of 3" in summary.cautions[0]


def test_results_csv_is_a_latency_file_and_equal_shapes_share_a_latency(tmp_path):
    study, path = simulated_study(["=net"], variants=12), tmp_path / "times.csv"
    write_results(path, study, None)
    assert read_latencies(delimited.read(path), study) == {
        r.run.key: r.timing.latency_ms for r in study.results
    }
    path.write_text("model,criterion,ratio,refit,latency_ms\n=net,ace,90%,FALSE,2\n")
    assert read_latencies(delimited.read(path), study) == {
        r.run.key: 2 for r in study.results if r.ratio == 0.9
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model,time\nnet,1\n", "must include latency_ms"),
        ("model,latency_ms\nnot,1\n", "line 2: this sweep has no model 'not'"),
        ("model,latency_ms\nnet,0\n", "above 0"),
        ("run_id,latency_ms\nabc,1\n", "no finished run of this sweep"),
        ("model,ratio,latency_ms\nnet,0.4,1\n", "no finished run has model net, ratio 0.4"),
        ("model,criterion,latency_ms\nnet,ace,1\n", "fits both net ace 50% and net ace 90%"),
    ],
)
def test_a_doubtful_latency_file_is_refused(tmp_path, text, cause):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(AnalysisError, match=cause):
        read_latencies(
            delimited.read(tmp_path / "times.csv"), simulated_study(["net"], variants=12)
        )


def test_a_rival_that_collapses_in_some_repeats_blocks_no_choice(study):
    def collapse(result):
        val = result.outcome.val
        return scored(result, val=replace(val, top=val.top[:, ::-1]))

    keys = [r.run.key for r in study.results if r.run.model == MODELS[2] and r.run.repeat == 0]
    assert choice(edit(study, keys.__contains__, collapse), margin=0.035) == "fibernet"
