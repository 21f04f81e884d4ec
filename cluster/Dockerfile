# The image for rayjob.yaml. From the repository's root: docker build -f cluster/Dockerfile .
FROM python:3.11
WORKDIR /pass-ray
COPY pyproject.toml README.md LICENSE cluster/constraints.txt ./
COPY pass_ray pass_ray
COPY jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt '.[train]'
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_DATA_USAGE_DISABLED=1
