apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          command:
            - linger
            - mullzero
            - serve
            - --join=param-server:7070
            - --listen=0.0.0.0:7070
            - --metrics-listen=0.0.0.0:8000
            - --token-file=/secrets/token
