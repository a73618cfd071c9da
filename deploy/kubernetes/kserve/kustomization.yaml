apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - serving-runtime.yaml
images:
  - name: quern
    newTag: 0.1.0
