# Your own machines, over SSH. See docs/cluster.md.
# Each needs rsync, the same account and key, and the same python3.14, with venv.
# Change each value marked EDIT. Then, from this folder:
#
#   ray up cluster-lab.yaml
#   ace-ray submit SWEEP --cluster cluster-lab.yaml
cluster_name: ace-ray-lab

metadata:
  ace-ray:
    store: /EDIT/ace-ray  # EDIT: a folder that every machine mounts, or an s3:// URI
    home: ~/ace-ray/runs

auth_mode: token
auth:
  ssh_user: EDIT
  ssh_private_key: ~/.ssh/ace-ray  # Ray copies it to the head, so make one for this alone
provider:
  type: local
  head_ip: EDIT
  worker_ips: [EDIT]

# Named one by one, since Ray reads all of a mounted folder, a .venv included.
file_mounts:
  ~/ace-ray/src/ace_ray: ./ace_ray
  ~/ace-ray/src/analysis: ./analysis
  ~/ace-ray/src/models: ./models
  ~/ace-ray/src/sweeps: ./sweeps
  ~/ace-ray/src/pyproject.toml: ./pyproject.toml
  ~/ace-ray/src/README.md: ./README.md
rsync_exclude: [__pycache__]
# Workers install the very versions that the head has.
cluster_synced_files: [~/ace-ray/versions.txt]

setup_commands:
  - test -x ~/ace-ray/venv/bin/python3.14 || python3.14 -m venv --clear ~/ace-ray/venv
  - grep -qs ace-ray/venv ~/.bashrc || echo 'export PATH=~/ace-ray/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - >-
    ~/ace-ray/venv/bin/pip install ~/ace-ray/src
    ray==2.61.0 mlflow==3.19.0 torch==2.16.0 torchvision==0.29.2 pyarrow==26.0.1
  - ~/ace-ray/venv/bin/pip freeze --exclude ace-ray > ~/ace-ray/versions.txt
worker_setup_commands:
  - ~/ace-ray/venv/bin/pip install ~/ace-ray/src --constraint ~/ace-ray/versions.txt

head_start_ray_commands:
  # The database is on the head's disk, which outlives every worker. The lock keeps it to one server.
  - >-
    mkdir -p ~/ace-ray/runs && cd ~/ace-ray/runs &&
    (trap '' HUP; MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid -f flock -n .mlflow.lock
    mlflow server --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///mlflow.db
    --artifacts-destination artifacts --uvicorn-opts=--no-access-log < /dev/null &>> .mlflow.log)
  # Ray's newer autoscaler starts no workers on machines like these.
  - >-
    for try in 1 2 3 4 5; do ray stop;
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_idle_worker_killing_time_threshold_ms=60000
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml && break; done
  - timeout 300 bash -c 'until (echo > /dev/tcp/127.0.0.1/5000) 2> /dev/null; do sleep 1; done'
worker_start_ray_commands:
  # On a busy machine Ray's start can time out, and the autoscaler never tries that machine again.
  # The threshold keeps the readers of a bucket alive between bursts.
  - >-
    for try in 1 2 3 4 5; do ray stop; RAY_idle_worker_killing_time_threshold_ms=60000
    ray start --address=$RAY_HEAD_IP:6379 && break; done
