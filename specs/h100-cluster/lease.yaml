# Eight servers of 8 x H100 on InfiniBand, with a shared Lustre filesystem. The figures are examples, not measurements.
contract: H100 training cluster
parties: {customer: Example AI, provider: Example Cloud}
servers: 8
tolerance: 2%
fee: 14,600 USD/month per server

gates:
  - {id: G1, title: Arrival}
  - {id: G2, title: Each server}
  - {id: G3, title: The cluster as a whole}
  - {id: G4, title: Recovery and burn-in}

clauses:
  - id: 1.1
    title: GPUs
    text: Each server has eight whole H100 SXM GPUs of 80 GB at 700 W, fully joined by NVLink.
    gate: G1
    measure: gpu
    require:
      count: exactly 8
      model: H100 80GB HBM3
      memory: at least 80 GB
      power_limit: at least 700 W
      driver: at least 550
      nvlinks: at least 18
      linked_peers: exactly 7
      ecc: yes
      uncorrected_errors: exactly 0
      needs_repair: no
      partitioned: no
      virtualized: no
    remedy: The server is replaced within two working days, and is not paid for until then.

  - id: 1.2
    title: Processors and memory
    gate: G1
    measure: host
    require:
      cpus: at least 192
      memory: at least 96% of 2 TiB

  - id: 1.3
    title: Fabric ports
    text: Each server has eight InfiniBand ports of 400 Gbit/s.
    gate: G1
    measure: network.port
    require:
      link_layer: InfiniBand
      speed: at least 400 Gbit/s
      active_ports: at least 8

  - id: 1.4
    title: Shared filesystem
    text: Every server mounts the Lustre filesystem.
    gate: G1
    measure: storage.capacity
    method: {path: /mnt/shared, mount_point: /mnt/shared}
    require:
      filesystem: lustre

  # A shared filesystem shows the provider's pool, and writing 200 TB to prove the quota would take hours.
  - id: 1.5
    title: Quota
    text: The Provider confirms a quota of 200 TB in writing.
    gate: G1
    measure: attestation
    method: {document: quota-letter.txt, contains: [200 TB]}
    require:
      attested: yes

  - id: 2.1
    title: GPU compute
    text: Every GPU holds 600 TFLOPS of dense BF16, with all eight under load and none throttled.
    gate: G2
    measure: gpu.compute
    method: {precision: bf16, duration: 5 min}
    require:
      sustained_flops: at least 600 TFLOPS
      memory_bandwidth: at least 2.5 TB/s
      pcie_generation: at least 5
      pcie_width: at least 16
      throttled: no

  - id: 2.2
    title: All-reduce within a server
    gate: G2
    measure: network.collective
    method: {operation: all_reduce, message_size: 8 GiB}
    require:
      bus_bandwidth: at least 450 GB/s

  - id: 2.3
    title: RDMA between servers
    gate: G2
    measure: network.rdma
    each: {device: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_7]}
    require:
      bandwidth: at least 90% of 400 Gbit/s
      latency: at most 5 us

  - id: 2.4
    title: Reads by one server
    gate: G2
    measure: storage.io
    method: {path: /mnt/shared, pattern: read, working_set: 512 GiB, duration: 3 min}
    require:
      sustained_bandwidth: at least 10 GB/s

  - id: 2.5
    title: Small reads by one server
    gate: G2
    measure: storage.io
    method: {path: /mnt/shared, pattern: randread, block_size: 4 KiB, working_set: 128 GiB, duration: 2 min}
    require:
      sustained_iops: at least 50,000 IOPS

  - id: 2.6
    title: Public bandwidth
    text: Downloads reach 2 Gbit/s. Traffic to the shared filesystem is not public traffic, and is not counted.
    gate: G2
    hosts: gpu-01
    measure: network.egress
    method:
      url: https://downloads.example.com/10GB.bin
      control_url: https://mirror.example.org/10GB.bin
      duration: 30 s
    require:
      bandwidth: at least 2 Gbit/s

  - id: 3.1
    title: All-reduce over 64 GPUs
    gate: G3
    scope: total
    measure: network.collective
    method: {operation: all_reduce, message_size: 8 GiB, launcher: mpirun}
    require:
      bus_bandwidth: at least 320 GB/s
    remedy:
      credits:
        - {shortfall: 5%, credit: 10%}
        - {shortfall: 15%, credit: 25%}
      claim_within: 30 days

  - id: 3.2
    title: Reads by all servers at once
    gate: G3
    scope: total
    measure: storage.io
    method: {path: /mnt/shared, pattern: read, working_set: 512 GiB, duration: 5 min}
    require:
      sustained_bandwidth: at least 60 GB/s

  - id: 3.3
    title: A checkpoint from all servers at once
    gate: G3
    scope: total
    measure: checkpoint
    method: {path: /mnt/shared, size: 128 GB, shards: 8}
    require:
      save_time: at most 45 s
      load_time: at most 30 s
      data: kept

  - id: 4.1
    title: Replacing a server
    text: A rebuilt server is back within an hour, and the shared data is unchanged.
    gate: G4
    hosts: gpu-08
    measure: recovery
    method: {event: rebuild, path: /mnt/shared}
    require:
      data: kept
      recovery_time: at most 1 h

  - id: 4.2
    title: Clean-up of local disks
    text: A rebuilt server shows none of the data that was on its local disks.
    gate: G4
    hosts: gpu-08
    measure: recovery
    method: {event: rebuild, path: /scratch}
    require:
      data: erased

  - id: 4.3
    title: Burn-in
    text: GPU compute holds for 24 hours.
    gate: G4
    measure: soak
    method: {repeat: [2.1], duration: 24 h, every: 10 min}
    require:
      rounds_passed: at least 99%
      coverage: at least 95%
      gpu_errors: exactly 0
      restarts: exactly 0
