{{- define "colloq-gpu.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{- define "colloq-gpu.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: service
{{- end }}

{{- define "colloq-gpu.metadata" -}}
name: {{ include "colloq-gpu.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "colloq-gpu.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "colloq-gpu.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "colloq-gpu.claim" -}}
{{ .Values.persistence.existingClaim | default (include "colloq-gpu.name" .) }}
{{- end }}

{{/* What the Pod's two containers have in common. */}}
{{- define "colloq-gpu.container" -}}
image: {{ include "colloq-gpu.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ .Values.resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: config, mountPath: /config, readOnly: true}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{/* Helm reads a file's numbers as floats, and would write 1000000 as 1e+06. */}}
{{- define "colloq-gpu.text" -}}
{{ kindIs "string" . | ternary . (int64 .) }}
{{- end }}

{{- define "colloq-gpu.config" -}}
{{- $given := .Values.gpu.competitions -}}
{{- $pool := dict
  "backend" "kubernetes"
  "namespace" .Release.Namespace
  "image" (include "colloq-gpu.image" .)
  "volume_claim" (include "colloq-gpu.claim" .)
  "volume_path" "/data"
  "uid" (int64 .Values.uid)
-}}
{{- range $key, $value := $given -}}
  {{- if has $key (list "count" "slots" "cpus" "jobCpus") -}}
    {{- $value = int64 $value -}}
  {{- else if has $key (list "slice" "shm" "jobMemory") -}}
    {{- $value = include "colloq-gpu.text" $value -}}
  {{- else if eq $key "extraResources" -}}
    {{- $value = dict -}}
    {{- range $name, $amount := $given.extraResources -}}
      {{- $_ := set $value $name (include "colloq-gpu.text" $amount) -}}
    {{- end -}}
  {{- end -}}
  {{- /* For these two, empty means none, and leaving them out would mean the default. */ -}}
  {{- if or $value (has $key (list "runtimeClass" "tolerations")) -}}
    {{- $_ := set $pool (snakecase $key) $value -}}
  {{- end -}}
{{- end -}}
{{- with .Values.image.pullSecrets -}}
  {{- $_ := set $pool "pull_secrets" . -}}
{{- end -}}
{{- /* The admin's text comes first, or its top-level keys would fall into our table. */ -}}
{{ .Values.config | default "" }}
{{ dict "pools" (dict "cluster" $pool) | toToml }}
{{- end }}
