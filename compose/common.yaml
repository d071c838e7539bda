# What both stacks share. Not a stack of its own.
services:
  image:
    build:
      context: ..
      dockerfile: compose/Dockerfile
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  outrider:
    extends: image
    restart: unless-stopped
    environment:
      OUTRIDER_CONFIG: /etc/outrider/config/outrider.yml
      OUTRIDER_INGEST_TOKEN: ${OUTRIDER_INGEST_TOKEN:?run compose/make-env}
      OUTRIDER_WEBHOOK_TOKEN: ${OUTRIDER_WEBHOOK_TOKEN:?run compose/make-env}
    volumes:
      - outrider:/var/lib/outrider
    ports:
      - 127.0.0.1:4319:4319
      - 127.0.0.1:4380:4380
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4380/readyz')"]
      interval: 5s
      start_period: 60s
