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
          imagePullPolicy: Always  # a node would keep its copy of a tag that was pushed again
          env:
            - {name: MULLZERO_DEPLOYMENT, value: kubernetes}
            - {name: MULLZERO_SOURCE, value: run.yaml}  # no secret in it travels between pods
          envFrom:
            - secretRef: {name: mullzero-env, optional: true}  # variables for your own code
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 8000}
          resources:
            requests: {cpu: 250m, memory: 1Gi}  # left out, a request would equal its limit
            limits: {cpu: 1}  # the number of threads follows this
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # A worker serves only once it has joined the run, which may take any time.
          startupProbe:
            exec: &alive
              # To fail on a service that has given up would be to retry its mistake.
              command: [sh, -c, test -e /tmp/gave-up || exec healthy]
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 720
          livenessProbe:
            exec: *alive
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            tcpSocket: {port: grpc}  # the kubelet's gRPC probe cannot speak TLS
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
