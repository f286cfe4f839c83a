# This address is reserved for examples. Use the container's direct SSH port: a provider's proxy may run no commands.
hosts:
  pod:
    ssh: "root@203.0.113.7:40022"
    # tools: ./tools            # a folder with fio in it, if the image has none

events:
  stop_start:
    run: provider-cli stop {host} && provider-cli start {host}
    locate: provider-cli ssh-address {host}     # the port may change
    replaces_host: true
