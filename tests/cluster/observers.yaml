# Two people, a Prometheus that finds pods by DNS (not every build can ask Kubernetes),
# and a collector that prints each span.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: user}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: admin}}
  - apiVersion: v1
    kind: Service
    metadata: {name: scraped}
    spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app.kubernetes.io/name: waystate}}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: prometheus}
    data:
      prometheus.yml: |
        global: {scrape_interval: 3s}
        scrape_configs:
          - job_name: pods
            dns_sd_configs: [{names: [scraped], type: A, port: 9100, refresh_interval: 2s}]
            relabel_configs: [{target_label: namespace, replacement: NAMESPACE}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: prometheus}
    spec:
      serviceAccountName: user
      automountServiceAccountToken: false
      securityContext: &pod {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: prometheus
          image: PROMETHEUS_IMAGE
          command: [prometheus, --config.file=/config/prometheus.yml, --storage.tsdb.path=/store]
          securityContext: &container {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 20m}} # Or a busy node starves it.
          volumeMounts: [{name: config, mountPath: /config}, {name: store, mountPath: /store}]
      volumes: [{name: config, configMap: {name: prometheus}}, {name: store, emptyDir: {}}]
  - apiVersion: v1
    kind: Service
    metadata: {name: collector}
    spec: {selector: {app: collector}, ports: [{port: 4317}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: collector, labels: {app: collector}}
    spec:
      serviceAccountName: user
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: *pod
      containers:
        - name: collector
          image: SLIM_IMAGE
          securityContext: *container
          resources: {requests: {cpu: 20m}} # Or a busy node starves it.
          command:
            - python
            - -c
            - |
              from concurrent.futures import ThreadPoolExecutor
              import grpc
              from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

              class Collector(trace_service_pb2_grpc.TraceServiceServicer):
                  def Export(self, request, context):
                      for batch in request.resource_spans:
                          resource = {a.key: a.value.string_value for a in batch.resource.attributes}
                          for trace in {span.trace_id for scope in batch.scope_spans for span in scope.spans}:
                              print(trace.hex(), resource["service.name"])
                      return trace_service_pb2.ExportTraceServiceResponse()

              server = grpc.server(ThreadPoolExecutor(1))
              trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
              server.add_insecure_port("0.0.0.0:4317")
              server.start()
              server.wait_for_termination()
