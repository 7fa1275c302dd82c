# If this Secret exists, its keys become variables: MULLZERO_STORE_URL, and the store's credentials.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          envFrom:
            - secretRef: {name: mullzero-store, optional: true}
