#!/usr/bin/env bash
# Installs the last commit as a wheel and from a git URL, each into a fresh environment outside
# the checkout, and runs the demo and a ready-made sweep there.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$checkout" clone
"$checkout/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir . ./clone
rm -rf clone

for package in ace_ray-*.whl "git+file://$checkout"; do
    echo "== $package"
    "${PYTHON:-python3.14}" -m venv venv
    venv/bin/pip install --quiet "$package"
    ${SANDBOX:-} venv/bin/ace-ray run demo repeats=1
    ${SANDBOX:-} venv/bin/ace-ray run fibernet-t-small data.source=digits data.per_class=20 \
        repeats=1 train.epochs=1
    test -s runs/demo/report.html
    test -s runs/fibernet-t-small/results.csv
    rm -rf venv runs
done
