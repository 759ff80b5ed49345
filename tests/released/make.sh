#!/bin/bash
# How 0.1.0.tar.xz was made: run in an empty folder, with ace-ray installed from commit f3f05c0,
# whose checkout is the argument. Never remake it with later code: add another archive instead.
set -e
python - "$1" <<'PY'
import sys; sys.path.insert(0, f"{sys.argv[1]}/tests")
from conftest import Project; from pathlib import Path
Project(Path(".")).with_photos(per_class=20)
PY
cat > old.yaml <<'Y'
data: {source: photos, size: 10, resize: 12}
repeats: 2
models: ["net.py:build"]
train: {epochs: 8, lr: 1e-2, batch_size: 16}
prune: {criteria: [ace, ace-do], ratios: [0.5], finetune: {epochs: [0, 1]}}
recommend: {cost: bytes, margin: 20%}
Y
ace-ray run old.yaml > run.txt
ace-ray export old --out old.onnx > export.txt
ace-ray export old --out old.pt2
ace-ray predict old.onnx photos/*/1*.png > predict.tsv
# Caches and drawings are left out.
tar -cJf ../0.1.0.tar.xz --owner=0 --group=0 --exclude={cache,figures,tables,ray.log,__pycache__} *
