# A release that needs no volume and no real model. Its NATS and its model are those of servers.yaml.
nats: {url: "nats://servers:4222"}
model: {kind: external, url: "http://servers:8000/v1", name: idler}
console: {enabled: false}
defaults:
  replicas: 0
  drain: 1
  resources: {requests: {cpu: 10m, memory: 96Mi}}
operators:
  realizer: {default: {replicas: 1}}
  user: {default: {replicas: 1}}
runner:
  replicas: 1
  packages: [--no-index, /data/shell-1-py3-none-any.whl]
  env: {WAYSTATE_SANDBOX_NETWORK: 1}
  resources: {requests: {cpu: 50m, memory: 256Mi}}
gateway: {replicas: 1, resources: {requests: {cpu: 10m, memory: 96Mi}}}
sandboxes:
  image: slim
