FROM python:3.14-slim

# implicit links against the system's OpenMP runtime.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY docker/install-torch ./
# --build-arg TORCH=cuda asks for CUDA.
ARG TORCH=cpu
RUN PIP_NO_CACHE_DIR=1 sh install-torch pip "$TORCH"
COPY rllib_rec rllib_rec
COPY tune_configs tune_configs
RUN pip install --no-cache-dir --constraint constraints.txt .

# With ray_bootstrap_config.yaml present, Ray does not ask cloud metadata services who hosts it.
RUN useradd --create-home --uid 1000 ray \
    && echo '{}' > /home/ray/ray_bootstrap_config.yaml \
    && install --directory --owner ray /runs
ENV RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/ray
CMD ["rllib-rec", "--help"]
