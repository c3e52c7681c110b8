{{- $printed := .Files.Get (ternary "files/webhook.yaml" "files/plain.yaml" .Values.webhook) }}
{{- range $printed | replace "the-release-namespace" (quote .Release.Namespace) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if eq $object.kind "CustomResourceDefinition" }}
  {{- /* Its deletion would delete every StatefulApp, and so destroy their applications. */}}
  {{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- else if eq $object.kind "Deployment" }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $_ := set $object.spec "replicas" $.Values.replicas }}
  {{- $_ := set $container "image" ($.Values.image | default (print "stsplan:" $.Chart.AppVersion)) }}
  {{- $_ := set $container "resources" ($.Values.resources | default $container.resources) }}
  {{- $_ := merge $pod (pick $.Values "imagePullSecrets" "nodeSelector" "tolerations") }}
{{- end }}
{{- if ne $object.kind "Namespace" }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
