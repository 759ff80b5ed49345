#!/usr/bin/env bash
# Installs the checkout with every dependency at its lower bound, in a fresh environment, and uses it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir source
cp -r "$checkout"/{ace_ray,analysis,models,sweeps,pyproject.toml,README.md} source
"${PYTHON:-python3.14}" -m venv venv
venv/bin/pip install --quiet uv
# Each bound becomes a pin, so that one which no installation can have is an error too.
venv/bin/python - > oldest.txt <<'PYTHON'
import re, tomllib
with open("source/pyproject.toml", "rb") as file:
    for needed in tomllib.load(file)["project"]["dependencies"]:
        print(re.fullmatch(r"(.+>=[^,]+)(,.*)?", needed)[1].replace(">=", "=="))
PYTHON
index=$(venv/bin/pip config get global.index-url 2> /dev/null || echo "${PIP_INDEX_URL:-}")
venv/bin/uv pip install --quiet --python venv ${index:+--default-index "$index"} \
    --requirement oldest.txt ./source

ace() { ${SANDBOX:-} venv/bin/ace-ray "$@"; }
ace run demo repeats=1
ace export demo --out model.onnx
ace export demo --out model.pt2
ace store
ace store --forget demo --yes
test -s runs/demo/report.html
test -s model.onnx
