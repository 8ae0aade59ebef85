apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "colloq-gpu.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: Recreate  # a home has one service
  selector:
    matchLabels:
      {{- include "colloq-gpu.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "colloq-gpu.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ list (include "colloq-gpu.config" .) .Values.hub.token | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "colloq-gpu.name" . }}
      enableServiceLinks: false  # or our own Service would set variables named COLLOQ_GPU_*
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int64 .Values.uid }}
        runAsGroup: {{ int64 .Values.uid }}
        fsGroup: {{ int64 .Values.uid }}
        fsGroupChangePolicy: OnRootMismatch  # or each start would open every file to the group
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Mounting the file into the home would make root the home's owner.
        - name: config
          command: [sh, -c, "umask 077 && mkdir -p /data/home && cp -f /config/config.toml /data/home/"]
          {{- include "colloq-gpu.container" . | nindent 10 }}
      containers:
        - name: service
          command: [colloq-gpu, serve, --host, 0.0.0.0, --port, "8340"]
          {{- include "colloq-gpu.container" . | nindent 10 }}
          env:
            - {name: COLLOQ_GPU_HOME, value: /data/home}
            - {name: HOME, value: /tmp}
            # A CUDA base image asks for every card, and NVIDIA's runtime would give them.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- if or .Values.hub.token .Values.hub.existingSecret }}
            - name: COLLOQ_GPU_HUB_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.hub.existingSecret | default (include "colloq-gpu.name" .) | quote }}
                  key: token
            {{- end }}
          ports:
            - {name: http, containerPort: 8340}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ include "colloq-gpu.claim" . | quote }}
        - name: config
          configMap:
            name: {{ include "colloq-gpu.name" . }}
        - name: tmp
          emptyDir: {}
