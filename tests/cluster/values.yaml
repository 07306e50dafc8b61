monitoring:
  otlpEndpoint: http://collector:4317
defaults:
  drain: 3  # Short, so that an upgrade hands episodes over in mid-play.
rbac:
  users: [{kind: ServiceAccount, name: user}]
  admins: [{kind: ServiceAccount, name: admin}]
