apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: quern
    newTag: 0.1.0-cuda
patches:
  - path: gpu.yaml
