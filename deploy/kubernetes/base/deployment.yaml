apiVersion: apps/v1
kind: Deployment
metadata:
  name: quern
spec:
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # The Service would give the pod variables that start with QUERN_, as flags' do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before stopping, the drain time, and a margin.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: quern
          image: quern
          args:
            - --model-repository=/models
            - --data-dir=/data
            - --import-cache=/models/algorithms.cache
            - --drain-time=30s
            # A gRPC client finds new pods only when it connects again. Its calls are left to finish.
            - --grpc-max-connection-age=60s
            - --log-format=json
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
            - name: metrics
              containerPort: 8002
          # Quern sizes its threads and its memory budget from the limits. The cache holds only for
          # the thread count that it was tuned with.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          # It is live while it loads models, however long that takes.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          # It is not ready while a model has failed, so a broken update replaces no good pod.
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          lifecycle:
            # Balancers go on sending requests for a moment after a pod starts to terminate.
            preStop:
              sleep: {seconds: 10}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: quern-models, readOnly: true}
        # Each pod has its own, since only one daemon on a folder can keep uploads and state there.
        - name: data
          emptyDir: {}
