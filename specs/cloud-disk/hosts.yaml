# This address is reserved for examples. Put in your own.
hosts:
  vm: {ssh: "admin@203.0.113.30"}

events:
  stop_start: {run: "provider-cli stop {host} && provider-cli start {host}"}
