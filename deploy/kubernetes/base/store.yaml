# If this Secret exists, its keys become variables: MULLZERO_STORE_URL, and the store's credentials.
- op: add
  path: /spec/template/spec/containers/0/envFrom/-
  value: {secretRef: {name: mullzero-store, optional: true}}
