# What a team adds. The ConfigMap `own` has two wheels, an MCP server and files of tasks.
volumes:
  data: {configMap: {name: own}}
operators:
  proposer: {default: &own {packages: [--no-index, /data/ladder-1-py3-none-any.whl]}}
  realizer: {default: *own}
  validator: {default: *own}
runner: *own
gateway:
  packages: [--no-index, /data/clerk-1-py3-none-any.whl]
  env: {CLERK_HOLD: /tmp/hold}
allowed:
  agents: [python -m clerk]
  commands: [python /data/mcp_server.py /tmp/payments]
retention: {days: 0.0001, schedule: "0 0 29 2 *"}  # The test starts the job itself.
