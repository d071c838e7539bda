public_url: http://localhost:4380
grafana: {url: "http://localhost:3000"}
forward: grpc://tempo:4317

alerts:
  webhook_url: http://outrider:4380/api/alerts

# With these lines, each agent is stopped once it has spent 5 dollars in an hour.
# budgets:
#   - usd_per_hour: 5
