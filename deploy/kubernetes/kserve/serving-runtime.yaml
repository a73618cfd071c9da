# An InferenceService's storageUri must hold a model repository, as it does for Triton.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: quern
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  supportedModelFormats:
    - {name: onnx, version: "1"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: quern
      # The ports are those that KServe expects.
      args:
        - --model-repository=/mnt/models
        - --data-dir=/data
        - --import-cache=/mnt/models/algorithms.cache
        - --http-port=8080
        - --grpc-port=9000
        - --grpc-max-connection-age=60s
      resources:
        requests: {cpu: "4", memory: 4Gi}
        limits: {cpu: "4", memory: 4Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      emptyDir: {}
