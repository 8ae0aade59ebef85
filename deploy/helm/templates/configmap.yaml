apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
data:
  config.toml: {{ include "colloq-gpu.config" . | quote }}
