import importlib.metadata
import sys

import pytest

from models import imports
from models.user_code import load_function

ON_PATH = "import sys\nsys.path.insert(0, {lib!r})\n"
WAYS = {
    "sys.path": ON_PATH + "from shared_blocks import X\nbuild = lambda: X",
    "in a function": ON_PATH + "def build():\n    import shared_blocks\n    return shared_blocks.X",
    "importlib": ON_PATH
    + "import importlib\nbuild = lambda: importlib.import_module('shared_' + 'blocks').X",
    "by file": "import runpy\nbuild = lambda: runpy.run_path({lib!r} + '/shared_blocks.py')['X']",
    "exec": "from pathlib import Path\nexec(Path({lib!r}, 'shared_blocks.py').read_text())\n"
    "build = lambda: X",
}


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def project(folder, text, blocks="X = 1"):
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    (folder / "lib" / "shared_blocks.py").write_text(blocks)
    (folder / "net.py").write_text(text.format(lib=str(folder / "lib")))
    return f"{folder}/net.py:build"


def run(reference):
    with imports.watching(reference) as files:
        return load_function(reference)(), dict(files)


@pytest.mark.parametrize("way", WAYS)
def test_outside_code_is_seen_however_it_is_run(tmp_path, way):
    reference = project(tmp_path, WAYS[way])
    value, files = run(reference)
    assert (value, list(files)) == (1, [str(tmp_path / "lib" / "shared_blocks.py")])
    assert run(reference) == (1, files)
    assert not imports.any_changed(files, {})

    project(tmp_path, WAYS[way], "X = 22")
    assert imports.any_changed(files, {})
    value, edited = run(reference)
    assert value == 22 and edited.keys() == files.keys() and edited != files


def test_each_file_gets_its_own_modules_whatever_ran_before(tmp_path):
    text = WAYS["sys.path"].replace("insert(0, ", "append(")
    first, second = project(tmp_path / "a", text), project(tmp_path / "b", text, "X = 2")
    results = [run(each) for each in (first, second, first)]
    assert [value for value, _ in results] == [1, 2, 1]
    assert results[0] == results[2] != results[1]


def test_two_files_that_share_a_module_both_see_it(tmp_path):
    sys.path.append(str(tmp_path / "a" / "lib"))  # as PYTHONPATH and editable installs do
    text = "import shared_blocks\nbuild = lambda: 0"
    seen = [run(project(tmp_path / name, text))[1] for name in "ab"]
    assert seen[0] == seen[1] != {}


def test_libraries_count_by_version_and_siblings_not_at_all(tmp_path):
    (tmp_path / "yaml.py").write_text("import psutil")
    text = "import colorsys, torch, models.vgg_mini, yaml\nbuild = lambda: __import__('jinja2')"
    reference = project(tmp_path, text)
    assert run(reference)[1] == {}
    versions = imports.libraries(reference, [], ["timm.layers"])
    assert {name.lower() for name in versions} == {"jinja2", "psutil", "timm"}
    assert versions["timm"] == importlib.metadata.version("timm")
    assert not imports.any_changed({}, versions)
    assert imports.any_changed({}, {"timm": "0.1"})
