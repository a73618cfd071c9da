apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - autoscaler.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - services.yaml
labels:
  - pairs:
      app.kubernetes.io/name: quern
    includeSelectors: true
images:
  - name: quern
    newTag: 0.1.0
