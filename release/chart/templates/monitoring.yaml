{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stsplan
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: stsplan}
  # The label `namespace` of a request is its application's, and not the controller's.
  podMetricsEndpoints: [{port: http, honorLabels: true}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stsplan
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
