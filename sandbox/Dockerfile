# The default sandbox image. BASE needs python3 with pip. The worker is not part of the image: it
# is sent when a container starts, so that any image can serve.
ARG BASE=python:3.13-slim
FROM ${BASE}
USER root
COPY requirements.txt /tmp/requirements.txt
RUN PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
    python3 -m pip install --no-cache-dir --progress-bar off -r /tmp/requirements.txt \
    && rm /tmp/requirements.txt
USER 65534:65534
