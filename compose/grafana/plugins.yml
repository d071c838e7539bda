# Enables and configures the plugin, which must be installed already. Grafana fills in $NAME from its environment.
apiVersion: 1
apps:
  - type: outrider-agents-app
    org_id: 1
    jsonData:
      url: http://outrider:4380
      tempoUid: tempo
    secureJsonData:
      viewerToken: $OUTRIDER_VIEWER_TOKEN
      operatorToken: $OUTRIDER_OPERATOR_TOKEN
