# The build context is the repository's root.
FROM python:3.14.8-slim-trixie AS base

FROM base AS build
COPY . /source
RUN python -m venv /opt/outrider && /opt/outrider/bin/pip install --no-cache-dir /source

FROM base
COPY --from=build /opt/outrider /opt/outrider
# A new volume takes its owner from the directory that it covers.
RUN useradd --uid 10001 --no-create-home outrider \
 && install -d -o outrider -m 0700 /var/lib/outrider \
 && install -d -o outrider /etc/outrider/generated
ENV PATH=/opt/outrider/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    OUTRIDER_DATA_DIR=/var/lib/outrider \
    OUTRIDER_OTLP_GRPC=0.0.0.0:4317 \
    OUTRIDER_OTLP_HTTP=0.0.0.0:4318 \
    OUTRIDER_CONTROL=0.0.0.0:4319 \
    OUTRIDER_WEB=0.0.0.0:4380
USER 10001
EXPOSE 4317 4318 4319 4380
ENTRYPOINT ["outrider"]
CMD ["serve"]
