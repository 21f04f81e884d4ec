# pass-ray on AWS. Name your bucket below, and follow docs/clusters.md from this folder.
# With no security group given, Ray makes one that admits only SSH from outside.
cluster_name: pass-ray  # cluster/iam.yaml lets the head manage instances of this name alone.
max_workers: 24
idle_timeout_minutes: 3
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# EC2 looks up each image by its public parameter, in any region. Both are Ubuntu 24.04.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It plans and reports, and runs no workers.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      IamInstanceProfile: {Name: pass-ray-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *ubuntu
      IamInstanceProfile: {Name: pass-ray-worker}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    labels: {pass-ray/pool: gpu}  # CPU work neither runs on these nodes nor launches them.
    node_config:
      InstanceType: g6.2xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: pass-ray-worker}
      BlockDeviceMappings: *disk

file_mounts:
  ~/pass-ray/pass_ray: pass_ray
  ~/pass-ray/jobs: jobs
  ~/pass-ray/pyproject.toml: pyproject.toml
  ~/pass-ray/README.md: README.md
  ~/pass-ray/LICENSE: LICENSE
  ~/pass-ray/constraints.txt: cluster/constraints.txt
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # Ubuntu refuses a system-wide pip, and has Python 3.12. uv fetches the 3.11 that the pins are for.
  - cloud-init status --wait || true
  - test -d ~/venv || (sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv)
  - test -d ~/venv || (python3 -m venv ~/uv && ~/uv/bin/pip install uv==0.14.0 && ~/uv/bin/uv venv --seed --python 3.11 ~/venv)
  - cd ~/pass-ray && ~/venv/bin/pip install --constraint constraints.txt '.[train]'
  - |
    cat > ~/pass-ray.env <<'END'
    export PASS_RAY_RESULTS=s3://NAME-YOUR-BUCKET/pass-ray PASS_RAY_CACHE_GB=100
    export PATH=~/venv/bin:$PATH RAY_enable_autoscaler_v2=1
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_DATA_USAGE_DISABLED=1
    END
    grep -q pass-ray.env ~/.bashrc || echo '. ~/pass-ray.env' >> ~/.bashrc
head_setup_commands:
  - ~/venv/bin/pip install --constraint ~/pass-ray/constraints.txt boto3
worker_setup_commands: []

# Jobs run where the head was started, so `jobs/synth.py` needs no --working-dir.
head_start_ray_commands:
  - . ~/pass-ray.env && ray stop
  - >-
    . ~/pass-ray.env && cd ~/pass-ray && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/pass-ray.env && ray stop
  - . ~/pass-ray.env && ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
