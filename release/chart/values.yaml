# Where you have pushed the release's image. The default is stsplan, with the chart's version as its tag.
image: ""
imagePullSecrets: []
# The admission webhook, for guards and for node drains.
webhook: true
replicas: 2
# These take the place of the controller's own.
resources: {}
nodeSelector: {}
tolerations: []
# A PodMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  # Those that your Prometheus selects them by.
  labels: {}
