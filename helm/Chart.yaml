apiVersion: v2
name: outrider
description: True cost metrics, live trajectories and a stop button for AI agents, beside Grafana and Tempo.
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` hook, which needs no shell in the image.
kubeVersion: ">=1.30.0-0"
