apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quern
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: quern
