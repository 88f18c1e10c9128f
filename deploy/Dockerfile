# An image with the job's packages installed, which shortens each machine's set-up.
# From the root of a checkout:
#
#   docker build -f deploy/Dockerfile -t YOU/spotswarm . && docker push YOU/spotswarm
#   spotswarm gpu=rtx4090 image=YOU/spotswarm
#
# It holds none of our code, which travels with each job.
FROM python:3.11-slim-bookworm

# What SkyPilot needs in an image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        curl openssh-server patch procps rsync sudo \
    && rm -r /var/lib/apt/lists

# CUDA 12.6 runs on older drivers than later builds do. An RTX 5090 needs a later one.
ARG TORCH_BACKEND=cu126
COPY constraints.txt runner/cloud/agent/install.py /tmp/
RUN pip install --no-cache-dir uv \
    && uv venv /opt/spotswarm \
    && cd /tmp \
    && python -c "from install import PACKAGES; print(*PACKAGES, sep='\n')" > packages.txt \
    && uv pip install --no-cache --python /opt/spotswarm/bin/python \
        --torch-backend "$TORCH_BACKEND" --constraint constraints.txt --requirement packages.txt

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
