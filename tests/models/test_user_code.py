import copy
import sys

import pytest
import torch

import models
from models import ModelError
from models.user_code import load_function, source_files

NET = """\
from torch import nn
def build(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, num_classes))
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return f"{folder / next(iter(files))}:build"


@pytest.mark.parametrize(
    "file", ["my_net.py", "models.py", "analysis.py", "My net-v1.2.PY", "__init__.py"]
)
def test_any_file_name_builds_and_disturbs_nothing(tmp_path, file):
    search_path = list(sys.path)
    net = models.build(write(tmp_path, {file: NET}), 5, 8)
    assert copy.deepcopy(net)(torch.zeros(2, 3, 8, 8)).shape == (2, 5)
    assert sys.modules["models"] is models
    assert sys.path == search_path
    assert [path.name for path in tmp_path.iterdir()] == [file]


def test_siblings_are_found_shipped_and_kept_private(tmp_path):
    files = {
        "net.py": "import parts.deep.a\nfrom models import X\nimport parts.deep.a as a\n"
        "def build():\n    import late\n    return X + parts.deep.a.Y + a.Y + late.Z",
        "models.py": "X = 1",
        "parts/__init__.py": "",
        "parts/deep/a.py": "from ..b import Y",
        "parts/b.py": "Y = 10",
        "late.py": "from . import models\nZ = 100 * models.X",
    }
    reference = write(tmp_path / "here", files | {"unused.py": "raise SystemExit"})
    sources = source_files(reference)
    assert sources == files
    assert load_function(reference)() == 121
    assert load_function(write(tmp_path / "worker", sources))() == 121
    assert "late" not in sys.modules
    assert not list(tmp_path.rglob("__pycache__"))


def test_an_edit_to_a_sibling_takes_effect(tmp_path):
    for value in (1, 2):
        files = {"net.py": "from sizes import X\nbuild = lambda: X", "sizes.py": f"X = {value}"}
        assert load_function(write(tmp_path, files))() == value


def test_a_file_saved_on_windows_has_the_same_source(tmp_path):
    reference = write(tmp_path, {"net.py": "\ufeff" + NET.replace("\n", "\r\n")})
    assert source_files(reference) == {"net.py": NET}


def test_a_file_may_use_our_models_dataclasses_and_the_image_size(tmp_path):
    text = """\
from __future__ import annotations
import dataclasses, models
@dataclasses.dataclass
class Settings:
    t: int = 4
def build(num_classes, image_size):
    return models.build("fibernet", num_classes, image_size, t=Settings().t)
"""
    assert models.build(write(tmp_path, {"net.py": text}), 2, 40).image_size == 40


def test_trying_a_model_out_leaves_it_as_built(tmp_path):
    text = NET.replace("nn.Linear(3 * 8 * 8, ", "nn.BatchNorm1d(192), nn.LazyLinear(")
    net = models.build(write(tmp_path, {"net.py": text}), 2, 8)
    assert net.training
    assert net[1].num_batches_tracked == 0
    assert net[2].weight.shape == (2, 192)


def test_a_seed_at_the_top_of_the_file_does_not_replace_ours(tmp_path):
    reference = write(tmp_path, {"net.py": "import torch\ntorch.manual_seed(0)\n" + NET})
    weights = []
    for _ in range(2):
        torch.manual_seed(1)
        weights.append(models.build(reference, 2, 8)[1].weight)
    assert torch.equal(*weights)


def test_without_a_size_no_size_is_assumed(tmp_path):
    assert models.build(write(tmp_path, {"net.py": NET}), 2)[1].in_features == 192


AUXILIARY = """\
from torch import nn
class Net(nn.Module):
    def forward(self, x):
        logits = x.mean((2, 3))
        return (logits, logits) if self.training else logits
build = lambda num_classes: Net()
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef build(:", r"net.py, line 2: invalid syntax"),
        ("import no_such_library", r"net.py, line 1: ModuleNotFoundError.*no_such_library"),
        ("import helper\nbuild = helper.fail", r"helper.py, line 2: ZeroDivisionError"),
        ("import sys\nsys.exit(2)", r"net.py, line 2: SystemExit"),
        ("def make(n): pass", r"no function 'build'; it defines make"),
        ("def build(): pass", r"net.py:build: TypeError.*0 positional arguments"),
        ("def build(n): pass", r"must return a torch.nn.Module, not NoneType"),
        (NET.replace("8 * 8", "9 * 9"), r"on 8 px images: RuntimeError"),
        (NET.replace(", num_classes)", ", 10)"), r"\(2, 3\) .* returned \(2, 10\)"),
        (AUXILIARY, r"in train mode it returned tuple"),
    ],
)
def test_errors_name_the_place_and_the_cause(tmp_path, text, message):
    reference = write(tmp_path, {"net.py": text, "helper.py": "def fail(n):\n    return n / 0"})
    with pytest.raises(ModelError, match=message):
        models.build(reference, 3, 8)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"gone\.py does not exist"):
        load_function(f"{tmp_path}/gone.py:build")
