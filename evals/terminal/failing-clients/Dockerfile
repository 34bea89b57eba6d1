FROM python:3.13-slim
# Only the official harness needs tmux, and installing it needs a network.
ARG WITH_TMUX
RUN [ -z "$WITH_TMUX" ] || { apt-get update && apt-get install -y tmux; }
COPY app /app
WORKDIR /app
