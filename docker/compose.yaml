name: rllib-rec

x-node: &node
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
  volumes:
    - runs:/runs

services:
  head:
    <<: *node
    command: ray start --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0 --block
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: ray health-check --address=head:6379
      interval: 5s
      retries: 24

  worker:
    <<: *node
    command: ray start --address=head:6379 --num-cpus=1 --block
    depends_on:
      head: {condition: service_healthy}
    scale: 2

  # MODEL=/runs/model docker compose --profile serving up server
  server:
    <<: *node
    profiles: [serving]
    command: [rllib-rec, serve, "${MODEL:-/runs/model}", --host=0.0.0.0]
    environment:
      RLLIB_REC_TOKEN: ${RLLIB_REC_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"
      interval: 5s
      retries: 24

volumes:
  runs:
