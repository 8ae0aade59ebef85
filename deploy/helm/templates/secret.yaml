{{- if and .Values.hub.token .Values.hub.existingSecret }}
{{- fail "Both hub.token and hub.existingSecret are set. Keep one." }}
{{- end }}
{{- if .Values.hub.token }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
data:
  token: {{ .Values.hub.token | b64enc | quote }}
{{- end }}
