# These addresses are reserved for examples. Put in your own.
hosts:
  gpu-01: {ssh: "ubuntu@203.0.113.11", address: 192.0.2.11}

peers:
  array: {address: 192.0.2.20, port: 5201}    # the provider's iperf3 server, on the array's side of the fabric

events:
  rebuild: {run: "provider-cli rebuild {host}", replaces_host: true}
