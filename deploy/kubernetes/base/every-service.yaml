apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  strategy: {type: Recreate}  # a volume has one owner, and a run one learner
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: mullzero
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 8000}
          resources:
            requests: {memory: 1Gi}
            limits: {cpu: 1}  # the number of threads follows this
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # A worker serves only once it has joined the run, which may take any time.
          startupProbe:
            exec: &alive
              command:
                - sh
                - -c
                - test -e /tmp/finished || exec python -P -m mullzero.rpc.probe 127.0.0.1:7070
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 720
          livenessProbe:
            exec: *alive
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            grpc: {port: 7070}
            timeoutSeconds: 5
          volumeMounts:
            - {name: work, mountPath: /work, readOnly: true}
            - {name: token, mountPath: /secrets, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: work, configMap: {name: work}}
        - {name: token, secret: {secretName: mullzero-token}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
