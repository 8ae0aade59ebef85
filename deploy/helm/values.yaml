# README.md says what each value means.
image:
  repository: colloq-gpu
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 1
uid: 1000
resources:
  requests: {cpu: 100m, memory: 512Mi}
nodeSelector: {}
tolerations: []
podLabels: {}
podAnnotations: {}

persistence:
  existingClaim: ""
  size: 50Gi
  storageClass: ""
  accessModes: [ReadWriteMany]

hub:
  token: ""
  existingSecret: ""

config: ""

gpu:
  competitions:
    image: ""
    python: python3
    resource: nvidia.com/gpu
    count: 1
    slots: 1
    slice: ""
    model: ""
    runtimeClass: nvidia
    nodeSelector: {}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    extraResources: {}
    annotations: {}
    labels: {}
    scheduler: ""
    shm: 2 GiB
    pullTime: 20 min
    cpus: 4
    jobCpus: 1
    jobMemory: 4 GiB
