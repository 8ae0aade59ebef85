apiVersion: v1
kind: Service
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "colloq-gpu.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8340, targetPort: http}
