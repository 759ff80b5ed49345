import numpy as np
import pytest
from PIL import Image

from ace_ray.errors import InputError
from sweeps.commands.data import data


def test_it_shows_what_was_understood(write, tmp_path, capsys):
    root = write({})
    for name, colour in [("[bold]red", (255, 0, 0)), ("azul é", (0, 0, 255))]:
        (root / name).mkdir()
        for number in range(20):
            Image.new("RGB", (10 + number, 10), colour).save(root / name / f"{number}.png")
    data(str(root), home=tmp_path / "runs")
    shown = " ".join(capsys.readouterr().out.split())
    assert "40 images in 2 classes" in shown
    assert "0 [bold]red 20 1 azul é 20" in shown
    assert "10 x 10 to 29 x 10" in shown
    assert "train 31, val 4, test 3, calibration 2" in shown
    sheet = np.array(Image.open(tmp_path / "runs" / "contact-sheet-photos.png"))
    assert sheet[[60, 160], 40].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_it_fails_where_a_run_would(photos, write, tmp_path, capsys):
    root = write(photos | {"train/ant/bad.jpg": b"oops"})
    with pytest.raises(InputError, match=r"train/ant/bad\.jpg"):
        data(str(root), home=tmp_path / "runs")
    assert "20 images in 2 classes" in capsys.readouterr().out
    data(str(root), skip_broken=True, home=tmp_path / "runs")
    assert "train/ant/bad.jpg: it is in no known image format" in capsys.readouterr().out


def test_a_name_that_the_terminal_cannot_show_is_escaped(project):
    (project.with_photos().folder / "photos/red").rename(project.folder / "photos/käfer")
    project.env = {"PYTHONIOENCODING": "ascii"}
    assert r"k\xe4fer" in project.run("data", "photos")
