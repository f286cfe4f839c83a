# The names go through your own SSH configuration, bastion and all. These are reserved for examples.
path: [/opt/nccl-tests/build]

hosts:
  gpu-[01-08]: {ssh: "ubuntu@{host}.cluster.example"}

events:
  rebuild:
    http:
      url: https://api.provider.example/v1/servers/{host}/rebuild
      headers: {Authorization: "Bearer ${PROVIDER_TOKEN}"}
    replaces_host: true
