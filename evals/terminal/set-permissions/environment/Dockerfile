FROM python:3.13-slim
COPY --chown=nobody:nogroup app /app
