# What the tests of deploy/ run.
channels: [conda-forge, nodefaults]
dependencies:
  - docker-compose=5
  - kustomize=5.8
  - nginx=1.31
  - prometheus=2.34
