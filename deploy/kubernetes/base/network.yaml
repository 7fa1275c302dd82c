# The only name needed: the parameter server tells workers where the others are. It is headless
# because it learns that from the source of their calls, which a proxy could rewrite.
apiVersion: v1
kind: Service
metadata: {name: param-server}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: param_server}
  ports: [{name: grpc, port: 7070}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: mullzero}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mullzero}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mullzero}
      ports: [{port: 7070}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8000}]
