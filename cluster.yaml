# pass-ray on AWS. Name your bucket below, then: ray get-auth-token --generate; ray up cluster.yaml
# See docs/clusters.md. With no security group given, Ray makes one that admits only SSH from outside.
cluster_name: pass-ray
max_workers: 24
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It plans and reports, and runs no workers.
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      # Ray makes this profile for the head. Without it, workers could not reach S3.
      IamInstanceProfile: &storage {Name: ray-autoscaler-v1}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    labels: {pass-ray/pool: gpu}  # CPU stages keep off these nodes.
    node_config:
      InstanceType: g6.2xlarge
      BlockDeviceMappings: *disk
      IamInstanceProfile: *storage

file_mounts:
  ~/pass-ray: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - chmod 700 ~/.ray && chmod 600 ~/.ray/auth_token
  - test -d ~/venv || (python3 -m pip install uv && python3 -m uv venv --seed --python 3.11 ~/venv)
  - cd ~/pass-ray && ~/venv/bin/pip install --constraint cluster/constraints.txt '.[train]'
  - |
    cat > ~/pass-ray.env <<'END'
    export PASS_RAY_RESULTS=s3://NAME-YOUR-BUCKET/pass-ray
    export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_enable_autoscaler_v2=1
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_DATA_USAGE_DISABLED=1
    END
    grep -q pass-ray.env ~/.bashrc || echo '. ~/pass-ray.env' >> ~/.bashrc
head_setup_commands:
  - ~/venv/bin/pip install --constraint ~/pass-ray/cluster/constraints.txt boto3
worker_setup_commands: []

# Jobs run where the head was started, so `ray job submit jobs/synth.py` finds its file.
head_start_ray_commands:
  - . ~/pass-ray.env && ray stop
  - >-
    . ~/pass-ray.env && cd ~/pass-ray && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/pass-ray.env && ray stop
  - . ~/pass-ray.env && ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
