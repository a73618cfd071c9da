apiVersion: apps/v1
kind: Deployment
metadata:
  name: quern
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: quern
          env:
            # Without its GPU it then fails, instead of serving slowly.
            - {name: QUERN_DEVICE, value: cuda}
          resources:
            requests: {memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          # Only a restart mends a lost GPU, and that shows as not being ready. The startup probe
          # gives the models half an hour to load first, and restarts a pod whose models have not.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /v2/health/ready, port: http}
