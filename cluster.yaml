# A CPU head and GPU spot workers on AWS, which scale to zero. See docs/cluster.md.
# Change each value marked EDIT. Then, from this folder:
#
#   ray up cluster.yaml
#   ace-ray submit SWEEP --cluster cluster.yaml
#
# The test suite checks this file against Ray's schema. It has not been run on AWS.
cluster_name: ace-ray

metadata:
  ace-ray:
    store: s3://EDIT/ace-ray  # EDIT: a bucket in the region below
    home: ~/ace-ray/runs

# Ray's security group opens port 22 alone. The dashboard and MLflow listen on the head's loopback.
auth_mode: token
auth: {ssh_user: ubuntu}
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

max_workers: 8
idle_timeout_minutes: 10
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &image ami-EDIT  # EDIT: Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
      IamInstanceProfile: {Name: ace-ray-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: ace-ray-worker}
      BlockDeviceMappings: *disk

# Named one by one, since Ray reads all of a mounted folder, a .venv included.
file_mounts:
  ~/ace-ray/src/ace_ray: ./ace_ray
  ~/ace-ray/src/analysis: ./analysis
  ~/ace-ray/src/models: ./models
  ~/ace-ray/src/sweeps: ./sweeps
  ~/ace-ray/src/pyproject.toml: ./pyproject.toml
  ~/ace-ray/src/README.md: ./README.md
rsync_exclude: [__pycache__]
# A worker that starts next week installs the very versions that the head has.
cluster_synced_files: [~/ace-ray/versions.txt]

setup_commands:
  # Ubuntu 24.04 has Python 3.12.
  - cloud-init status --wait; sudo add-apt-repository -y ppa:deadsnakes/ppa
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3.14-venv
  - test -x ~/ace-ray/venv/bin/python3.14 || python3.14 -m venv --clear ~/ace-ray/venv
  - grep -qs ace-ray/venv ~/.bashrc || echo 'export PATH=~/ace-ray/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - >-
    ~/ace-ray/venv/bin/pip install ~/ace-ray/src boto3==1.45.11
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
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_idle_worker_killing_time_threshold_ms=60000
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
  - timeout 300 bash -c 'until (echo > /dev/tcp/127.0.0.1/5000) 2> /dev/null; do sleep 1; done'
worker_start_ray_commands:
  - ray stop
  # The threshold keeps the readers of a bucket alive between bursts.
  - >-
    ulimit -n 65536; RAY_idle_worker_killing_time_threshold_ms=60000
    ray start --address=$RAY_HEAD_IP:6379
