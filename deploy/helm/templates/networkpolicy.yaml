# With no rules, it lets nothing in or out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      colloq-gpu/sandbox: "true"
  policyTypes: [Ingress, Egress]
