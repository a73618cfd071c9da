# The metrics come from prometheus-adapter, with ../prometheus-adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: quern
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: quern}
  minReplicas: 2
  maxReplicas: 10
  # The one that asks for more pods decides.
  metrics:
    - type: Pods
      pods:
        metric:
          name: quern_busy_share
        target: {type: AverageValue, averageValue: 700m}
    - type: Pods
      pods:
        metric:
          name: quern_refused_share
        target: {type: AverageValue, averageValue: 10m}
  behavior:
    # Refusals say that pods are lacking, but not how many. Each step has a minute to show its effect.
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
