# The pages, the API and the SDKs' streams. Any replica serves them.
apiVersion: v1
kind: Service
metadata: {{- include "outrider.metadata" (list . "" "sidecar") | nindent 2 }}
spec:
  selector: {{- include "outrider.selector" (list . "sidecar") | nindent 4 }}
  ports:
    - {name: control, port: 4319, targetPort: control}
    - {name: web, port: 4380, targetPort: web}
---
# Where spans go, whatever the number of replicas.
apiVersion: v1
kind: Service
metadata: {{- include "outrider.metadata" (list . "-otlp" "otlp") | nindent 2 }}
spec:
  selector: {{- include "outrider.selector" (list . (ternary "collector" "sidecar" (gt (int .Values.replicas) 1))) | nindent 4 }}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
---
# Each replica's own address, for the Collectors.
apiVersion: v1
kind: Service
metadata: {{- include "outrider.metadata" (list . "-replicas" "replicas") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "outrider.selector" (list . "sidecar") | nindent 4 }}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: web, port: 4380, targetPort: web}
---
# The same for Prometheus, with the replicas that are leaving: they wait for a scrape of their last counts.
apiVersion: v1
kind: Service
metadata: {{- include "outrider.metadata" (list . "-metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "outrider.selector" (list . "sidecar") | nindent 4 }}
  ports:
    - {name: web, port: 4380, targetPort: web}
