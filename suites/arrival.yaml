# Are these the machines that were leased? It takes seconds, and puts no load on them.
contract: Arrival pack

gates:
  - {id: G1, title: Arrival}

clauses:
  - id: 1.1
    title: GPUs
    gate: G1
    measure: gpu
    require:
      count: exactly 8                    # EDIT
      model: H100 80GB HBM3               # EDIT: the whole name, as the maker's tool prints it
      memory: at least 80 GB              # EDIT
      power_limit: at least 700 W         # EDIT: rented cards are often capped
      driver: at least 535                # EDIT
      linked_peers: at least 7            # EDIT: other GPUs that each reaches over NVLink or xGMI

  - id: 1.2
    title: GPUs are whole and healthy
    gate: G1
    measure: gpu
    require:
      partitioned: no
      virtualized: no
      uncorrected_errors: exactly 0
      needs_repair: no

  - id: 1.3
    title: Processors and memory
    gate: G1
    measure: host                         # in a container, what its limits allow
    require:
      cpus: at least 96                   # EDIT
      memory: at least 95% of 1 TiB       # EDIT: the kernel keeps a few percent
      shared_memory: at least 64 GB       # EDIT: data loaders and NCCL need it
      architecture: x86_64                # EDIT

  - id: 1.4
    title: Storage capacity
    gate: G1
    measure: storage.capacity
    method:
      path: /mnt/data
      # prove: yes                        # needed on a shared filesystem, which shows its pool's size
    require:
      usable: at least 3 TB               # EDIT: after RAID and formatting
      filesystem: [xfs, ext4]             # EDIT

  - id: 1.5
    title: Network ports
    gate: G1
    measure: network.port
    require:
      speed: at least 100 Gbit/s          # EDIT: the port's rate, which is no promise of bandwidth
      active_ports: at least 1            # EDIT
