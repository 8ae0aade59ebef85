apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "colloq-gpu.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "colloq-gpu.name" . }}
    namespace: {{ .Release.Namespace | quote }}
