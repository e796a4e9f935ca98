# One worker on one GPU: docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up --build
services:
  worker:
    build:
      args: { TORCH_BUILD: cu132 }
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
