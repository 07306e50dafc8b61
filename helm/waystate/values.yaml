images:
  # Where you pushed ours, which are REGISTRY/waystate-slim:TAG, -runner and -torch. None is published.
  registry: localhost
  tag: ""  # Default: the chart's appVersion.
  # Whole references, which may have a digest. The first three override the above.
  slim: ""
  runner: ""
  torch: ""
  nats: docker.io/library/nats:2.15.1-alpine  # The tests run this version.
  vllm: docker.io/vllm/vllm-openai:v0.33.0
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# What every workload below starts from, NATS apart. Each can set any of these keys for itself.
defaults:
  # replicas: 2  Unset, a workload starts with one, and upgrades keep what `waystate scale` has set.
  image: slim  # A key of `images`, or a whole reference.
  args: []     # More flags for `waystate serve`.
  env: {}      # NAME: value
  secrets: []  # Names of Secrets whose keys become variables.
  packages: [] # Your environments, operators and MCP servers, as arguments for pip: /data/mine.whl, or mine==1.2.
  drain: 20    # Seconds for which work in hand may go on when a pod is stopped.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  autoscaling: {}  # Such as {min: 2, max: 20, cpu: 70}, where cpu is a percentage of the request.
  pod: {}          # Merged into the pod's spec: nodeSelector, tolerations, affinity. A list replaces ours.
  container: {}    # Merged into its first container.

# For each operator, its variants. Each is a Deployment; `waystate route` decides which get calls.
# Besides the keys of `defaults`, a variant has `set`: the keys of a spec that it overrides,
# and `model`: a `name`, `url` and `existingSecret` of its own, which mean what they do under `model` below.
operators:
  proposer: {default: {}}
  realizer: {default: {}}
  validator:
    default: {}
    # nli:
    #   image: torch
    #   set: {validator.implementation: nli}
    #   resources: {requests: {cpu: 1, memory: 2Gi}}
  replanner: {default: {}}
  prober: {default: {}}
  judge:
    default: {}
    # default: {model: {url: "https://api.anthropic.com/v1", name: MODEL, existingSecret: judge-key}}
  user: {default: {}}  # Plays the user of a task that has one.
  strategist:
    default:
      image: torch  # For the sentence encoder.
      resources: {requests: {memory: 640Mi}}

runner:
  image: runner
  args: [--concurrency=32]  # Episodes in each pod. With twx or scienceworld, each has a JVM.
  env: {}
  resources: {requests: {cpu: 250m, memory: 1Gi}}
  # autoscaling: {min: 1, max: 20, keda: true}  By the episodes that wait or run. It needs KEDA 2.14 or newer.

# Runs your own agents. It gets no key of a model and no /data, and so takes neither `packages` nor `secrets` from `defaults`.
gateway:
  args: [--concurrency=8]  # Agents in each pod. Each is a process of 100 to 300 MB, and a full pod leaves the next to another.
  packages: []  # Those with agents, such as /data/mine.whl. One from an index needs networkPolicy.agentEgress.
  env: {}       # With `secrets`, the variables for the agents' own tools.
  drain: 300    # An agent that is still running after this is interrupted, unless it may be replayed.
  resources: {requests: {cpu: 250m, memory: 2Gi}}

# A pod for each episode of a SandboxEnvironment or of `--env harbor`. Without it, such a run is refused.
sandboxes:
  enabled: false
  namespace: ""  # One that you have made, and that holds nothing else. Default: the chart makes NAMESPACE-RELEASE-sandboxes.
  runtimeClassName: ""  # Such as gvisor or kata. Without one, a sandbox shares its node's kernel.
  image: docker.io/library/python:3.12-slim  # For an environment that names none. A key of `images`, or a whole reference.
  builtImage: ""  # Where you pushed the images of tasks that have a Dockerfile, such as REGISTRY/{name}:1.
  # For a cluster that does not enforce NetworkPolicies: take each pod's interfaces down before it starts.
  # That needs NET_ADMIN in an init container, so the namespace no longer enforces the `baseline` standard.
  unplug: false
  # What a sandbox may reach if its task asks for a network and runner.env.WAYSTATE_SANDBOX_NETWORK is 1.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 168.63.129.16/32, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
  pod: {}        # As in `defaults`, from which a sandbox takes nothing.
  container: {}

# The MCP servers, OpenEnv servers, graders and agents that a spec may name. Anyone who can submit a run can use them.
allowed:
  urls: []      # Such as http://tickets:8000.
  commands: []  # With all their arguments, such as mcp-server-git --repository /data/site.
  agents: []    # Besides the installed ones, in the gateway's image: such as node /app/agent.js, or /app/agent.py:main.

model:
  kind: cpu  # cpu: our model service. vllm: vLLM on a GPU. external: the server at `url`.
  name: ibm-granite/granite-3.3-2b-instruct  # A Hugging Face id, a folder under /data, a trained version's address, or a served name.
  url: ""
  context: 16384  # Tokens. vLLM refuses more than the model has.
  existingSecret: ""  # Its keys become variables wherever a model is called or loaded: WAYSTATE_API_KEY(S), HF_TOKEN.
  cpu:
    image: torch
    resources: {requests: {cpu: 2, memory: 8Gi}}
  vllm:
    image: vllm
    # These go to `vllm serve` after the chart's own, and so override them. A model that vllm/models.yaml lacks needs
    # --tool-call-parser=NAME. With `training.enabled`, vLLM takes adapters up to --max-lora-rank=64.
    args: []
    resources:
      requests: {cpu: 2, memory: 16Gi}
      limits: {nvidia.com/gpu: 1}

# The web pages, at the Service RELEASE-console on port 8420.
console:
  enabled: true
  # A Secret with the key WAYSTATE_CONSOLE_TOKEN. Default: one is generated, and kept through upgrades.
  existingSecret: ""
  server: {}  # The keys of `defaults`.

# The coordinator and the learner.
training:
  enabled: false
  nodes: 1  # The learner's pods. Several are one job, sharded over every GPU that they have, and need `weights`.
  # Where versions are stored. Default: volumes.weights or, without that, NATS, which takes only adapters.
  weights:
    address: ""  # Such as s3://BUCKET/PATH.
    existingSecret: ""  # For the learner and the model servers: AWS_ACCESS_KEY_ID, AWS_ENDPOINT_URL and the like.
  coordinator: {}
  learner:
    image: torch
    resources:
      requests: {cpu: 1, memory: 8Gi}
      # limits: {nvidia.com/gpu: 1}

# Each is a volume source, such as {persistentVolumeClaim: {claimName: mine}}. For a claim that each pod
# has to itself, and so needs no ReadWriteMany, use {ephemeral: {volumeClaimTemplate: ...}}.
volumes:
  modelCache: {}   # Hugging Face's cache, in pods with the torch or vllm image. Default: an emptyDir.
  data: {}         # Read-only at /data: the only files that a spec may name. Default: none.
  checkpoints: {}  # Where the learner writes each version before it is stored. Default: an emptyDir.
  weights: {}      # At /weights in the learner and the model servers, which must all see the same files. Default: none.

nats:
  # An external NATS with JetStream, in place of ours. Its variables, such as WAYSTATE_NATS_TOKEN, come from
  # `existingSecret`, whose keys are also files in /etc/waystate/nats, for WAYSTATE_NATS_CREDS or _CA to name.
  url: ""
  # For ours: a Secret with the key WAYSTATE_NATS_TOKEN. Default: one is generated, and kept through upgrades.
  existingSecret: ""
  monitor: ""  # For KEDA, HOST:PORT of the external one's monitoring, and the account that has our streams.
  account: $G
  replicas: 1  # Or 3. Choose before the first install: streams keep the replicas that they were created with.
  # `always` puts a call with side effects on disk before it is made. If no tool has any, an interval such as 2m is faster.
  # Empty is `always`, if the name or tag of images.nats shows that it is NATS 2.10 or newer.
  syncInterval: ""
  storage:
    size: 20Gi  # For journals and checkpoints. Uninstalling keeps the claims.
    limit: ""  # How much NATS may store. Default: 85% of the size. Set it after growing the claims, or for an external NATS.
    className: null
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  pod: {}
  container: {}

# Runs `waystate prune` on a schedule. Summaries stay.
retention:
  days: 0  # The age at which an episode's steps are removed. 0 keeps them all.
  schedule: "17 3 * * *"

networkPolicy:
  enabled: true
  clients: []  # NetworkPolicy peers, besides the release's own pods, that may reach NATS and the model.
  viewers: []  # Those that may reach the console, such as an ingress controller. A port-forward needs none.
  scrapers: [{namespaceSelector: {}}]  # Those that may reach the metrics ports.
  # Those that may reach NATS's monitoring port, if the runner is scaled by KEDA.
  autoscalers: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}}]
  # Egress rules for what an agent's own tools may reach, such as {to: [{podSelector: {matchLabels: {app: tickets}}}]}.
  # Without any, the gateway reaches only NATS, DNS, and the Service that monitoring.otlpEndpoint names.
  agentEgress: []

# Subjects of RoleBindings, for `--server k8s://NAMESPACE/RELEASE`. No service has API access, but for the runner with `sandboxes`.
rbac:
  users: []   # May use the bus, and see the pods.
  admins: []  # May also scale, and add and remove variants.

monitoring:
  annotations: true      # prometheus.io/scrape on each pod.
  serviceMonitor: false  # These two need the Prometheus operator.
  alerts: false
  dashboards: false      # A ConfigMap for Grafana's sidecar.
  labels: {}             # For those three, such as {release: kube-prometheus-stack}.
  otlpEndpoint: ""       # For traces, such as http://collector.monitoring:4317. Other OTEL_* variables go in `defaults`.

# What `helm test` passes to `waystate run`.
test:
  args: [--env=objects:S1, --agent=sdp, --set=horizon=2]
