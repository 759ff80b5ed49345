import csv
import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from ace_ray import delimited
from analysis.errors import AnalysisError
from analysis.inputs.scores import read_scores
from sweeps.commands.compare import compare

DATA = Path(__file__).parent / "data"
CLEAN = "set,a,b,c\nx,0.763,0.5,1.25\ny,0.9,0.125,0.3\n"


def run(*arguments):
    app = typer.Typer()
    app.command()(compare)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "scores.csv").write_bytes(text.encode())
        return tmp_path / "scores.csv"

    return save


def test_demsars_ranks():
    found = json.loads(run(DATA / "demsar-ranks.csv", "--json", "--lower-is-better"))
    assert list(found["mean_ranks"].values()) == pytest.approx([3.143, 2, 2.893, 1.964], abs=5e-4)
    assert found["friedman"]["statistic"] == pytest.approx(10.2283, abs=5e-5)
    assert found["friedman_uncorrected"]["statistic"] == pytest.approx(9.2786, abs=5e-5)
    assert found["iman_davenport_uncorrected"]["statistic"] == pytest.approx(3.6863, abs=5e-5)
    assert found["critical_difference"] == pytest.approx(1.25, abs=5e-3)
    assert 0.05 < found["nemenyi"]["C4.5"]["C4.5+m"] < 0.1


def test_demsars_scores_as_text_and_diagram(tmp_path):
    text = run(DATA / "demsar-auc.csv", "--alpha", 0.1, "--diagram", tmp_path / "cd.svg")
    assert all(figure in text for figure in ("10.9524", "9.8571", "1.12 ranks"))
    assert "C4.5+m+cf ranks ahead of C4.5," in text
    assert "Critical difference 1.12" in (tmp_path / "cd.svg").read_text()


def test_two_methods_and_one_block_say_which_test_fits(saved):
    assert "Wilcoxon" in run(saved("set,a,b\nx,1,2\ny,1,3\n"))
    assert "One block allows no rank test" in run(saved("set,a,b,c\nx,1,2,3\n"))


def test_json_is_strict_and_names_are_text(saved):
    path = saved("set,[bold]a,<b>,=1+1\nx,1,2,3\ny,1,2,3\n")
    found = json.loads(run(path, "--json"), parse_constant=pytest.fail)
    assert found["mean_ranks"] == {"[bold]a": 3, "<b>": 2, "=1+1": 1}
    assert "[bold]a" in run(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Results, 2024\n\n" + CLEAN.replace("\ny", "\n,,,\n\ny") + "\nSource: my notes\n",
        "sep=;\nResults;;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n").replace("set", ""),
        CLEAN + "average rank,1.5,3,1.5\n",
        'set,a,b,c\nx,"0,763","0,5","1,25"\ny,"0,9","0,125","0,3"\n',
        "set;a;b;c\nx;76,3 %;50%;125%\ny;0,9;12,5%;30%\n",
        "set,a,b,c\n#1,7.63E-01,.5,+1.25\n#2,0.9,0.125,0.3\n",
    ],
)
def test_tables_as_people_save_them(saved, text):
    scores = read_scores(delimited.read(saved(text)))
    assert scores.methods == ["a", "b", "c"]
    assert scores.values.tolist() == [[0.763, 0.5, 1.25], [0.9, 0.125, 0.3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.5", ""), "line 2: 'x' has no score for 'b'"),
        (CLEAN.replace("0.3", "N/A"), "line 3: 'y' has no score for 'c'"),
        (CLEAN.replace("0.5", "0.5 ± 0.1"), "'0.5 ± 0.1' is not a number"),
        (CLEAN.replace("0.5", "0,5"), "line 2: a cell has no heading"),
        (CLEAN.replace("0.5", '"0,5"'), "another decimal mark"),
        (CLEAN.replace("0.5", "50%"), "'1.25' has no percent sign"),
        (CLEAN.replace(",b", ",a"), "two columns are named 'a'"),
        (CLEAN.partition("\n")[2], "looks like scores"),
        ("a,b,c\n0.1,0.2,0.3\n0.2,0.3,0.1\n", "first column must name the block"),
        ("set;a;b\nx;1,234;987\ny;12;13\n", "could mean 1234 or 1.234"),
        ("set,a\nx,1\n", "2 to 200 methods"),
        ("", "needs a header"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(AnalysisError, match=cause):
        read_scores(delimited.read(saved(text)))


def test_incomplete_blocks_are_dropped_only_on_request_and_named(saved):
    rows = list(csv.reader((DATA / "demsar-auc.csv").read_text().splitlines()))
    rows[4][2] = ""
    path = saved("\n".join(map(",".join, rows)))
    found = json.loads(run(path, "--json", "--drop-incomplete"))
    assert found["blocks"] == 13 and "'cmc'" in found["notes"][0]
