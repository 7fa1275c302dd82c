# Serves the run's best weights. To have it, add this file to the resources in kustomization.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/component: agent}
    spec:
      containers:
        - name: service
          args: [agent]
---
# An episode lives in its stream, so connections may be spread in any way.
apiVersion: v1
kind: Service
metadata: {name: agent}
spec:
  selector: {app.kubernetes.io/component: agent}
  ports: [{name: grpc, port: 7070}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: agent}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: agent}
  policyTypes: [Ingress]
  ingress:
    - from:
        # Not `matchLabels`, to which Kustomize would add the run's own label.
        - podSelector:
            matchExpressions: [{key: mullzero/agent-client, operator: Exists}]
      ports: [{port: 7070}]
