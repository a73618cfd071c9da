# The metric comes from prometheus-adapter, with ../prometheus-adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: quern
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: quern}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric:
          name: quern_mean_queue_seconds
        target: {type: AverageValue, averageValue: 50m}
