# Outrider alone, on the network of a stack that is running already. See docs/joining.md.
name: outrider-sidecar

services:
  outrider:
    extends: {file: common.yaml, service: outrider}
    environment:
      OUTRIDER_FORWARD: ${OUTRIDER_FORWARD:?where traces go on to, such as grpc://tempo:4317}
      # Without these, the sidecar makes its own on its volume.
      OUTRIDER_VIEWER_TOKEN: ${OUTRIDER_VIEWER_TOKEN:-}
      OUTRIDER_OPERATOR_TOKEN: ${OUTRIDER_OPERATOR_TOKEN:-}
      OUTRIDER_STOP_KEY: ${OUTRIDER_STOP_KEY:-}
    volumes:
      - ${OUTRIDER_CONFIG_DIR:?a directory that holds your outrider.yml, which may be empty}:/etc/outrider/config:ro
    networks: [existing]

networks:
  existing:
    name: ${OUTRIDER_NETWORK:?the existing stack's network, from docker network ls}
    external: true

volumes:
  outrider:
