apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: param-server}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: replay}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: learner}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
