# Grafana with the plugin. The build context is the repository's root.
FROM node:26.15.1-trixie-slim AS node

# The plugin's dashboards come from Outrider, which needs a newer Python than Debian's.
FROM python:3.14.8-trixie AS build
COPY --from=node /usr/local /usr/local
COPY . /source
RUN make -C /source plugin EXTRAS=

FROM grafana/grafana:13.1.1
# Not under /var/lib/grafana, whose volume would keep the first build for ever.
ENV GF_PATHS_PLUGINS=/opt/grafana-plugins \
    GF_PLUGINS_ALLOW_LOADING_UNSIGNED_PLUGINS=outrider-agents-app,outrider-agents-panel
COPY --from=build --chown=472:0 /source/plugin/dist/outrider-agents-app /opt/grafana-plugins/outrider-agents-app
# Grafana installs plugins of its own there.
USER root
RUN chown 472:0 /opt/grafana-plugins
USER 472
