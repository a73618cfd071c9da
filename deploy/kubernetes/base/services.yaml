# It balances connections, which suits HTTP. A mesh or a gateway reads appProtocol, and then
# balances each gRPC call too.
apiVersion: v1
kind: Service
metadata:
  name: quern
spec:
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Names every ready pod, for gRPC clients that balance by themselves with the round_robin policy.
apiVersion: v1
kind: Service
metadata:
  name: quern-replicas
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
