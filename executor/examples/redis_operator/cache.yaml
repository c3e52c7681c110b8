apiVersion: example.stsplan.dev/v1
kind: RedisCluster
metadata:
  name: cache
spec:
  replicasPerMaster: 1
  majorVersion: 7
  environment: {port: 6380}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  storage: {size: 1Gi}
  tolerateControlPlane: true
  metrics: true
