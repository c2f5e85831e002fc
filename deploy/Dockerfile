# From the repository's root:
#   docker build -f deploy/Dockerfile -t quickturn .
#   docker run -p 8000:8000 -e QUICKTURN_API_KEYS -v quickturn:/data quickturn
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/quickturn UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# The dependencies first, so that a change of the source reuses their layer.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra cluster --no-install-project
COPY README.md LICENSE ./
COPY src src
RUN uv sync --locked --no-dev --extra cluster --no-editable

FROM python:3.11-slim-bookworm
# llama.cpp needs libgomp, and KubeRay's probes call wget. Without ray_bootstrap_config.yaml, Ray's
# head asks the clouds' metadata services where it runs, even with usage reporting off.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home quickturn \
    && install -d -o quickturn /data \
    && echo '{}' >/home/quickturn/ray_bootstrap_config.yaml
COPY --from=build /opt/quickturn /opt/quickturn
# Ray's head also reports that reporting is off, so it gets no address for that.
ENV PATH=/opt/quickturn/bin:$PATH \
    QUICKTURN_HOST=0.0.0.0 QUICKTURN_HOME=/data/home QUICKTURN_CACHE=/data/models \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
# src/quickturn/cluster/local.py gives the reasons for these.
ENV RAY_worker_niceness=0 \
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=quickturn.cluster.proxy.middlewares
USER 1000
WORKDIR /data
# `--build-arg MODELS="ID ID..."` puts those models in the image. It must come before VOLUME, after
# which changes to /data are discarded.
ARG MODELS
RUN [ -z "$MODELS" ] || quickturn models pull $MODELS
VOLUME /data
EXPOSE 8000
# The first start downloads and builds the models that are missing.
HEALTHCHECK --start-period=15m CMD ["quickturn", "health"]
CMD ["quickturn", "serve"]
