# One GPU in a container, rented by the hour from a marketplace. `nproc`, `free` and `df` show the machine there, and
# not your part of it. The figures are examples, not measurements.
contract: One RTX 4090 in a container
parties: {customer: Example AI, provider: Example Marketplace}
servers: 1
tolerance: 5%

gates:
  - {id: G1, title: As listed}
  - {id: G2, title: Under load}
  - {id: G3, title: Stop and start}

clauses:
  - id: 1.1
    title: GPU
    text: One RTX 4090 with 24 GB at its stock 450 W, used by nobody else.
    gate: G1
    measure: gpu
    require:
      count: exactly 1
      model: RTX 4090
      memory: at least 24 GB
      free_memory: at least 23 GB
      power_limit: at least 450 W
      cuda_version: at least 12.4
    remedy: The rental is ended, and the first hour is refunded.

  - id: 1.2
    title: The container's share
    gate: G1
    measure: host
    require:
      cpus: at least 12
      memory: at least 60 GB
      shared_memory: at least 16 GB

  - id: 1.3
    title: Volume
    text: The volume holds 100 GB.
    gate: G1
    measure: storage.capacity
    method: {path: /workspace, mount_point: /workspace, prove: yes}     # it needs --contract-disrupt
    require:
      usable: at least 95% of 100 GB

  - id: 2.1
    title: GPU compute
    gate: G2
    measure: gpu.compute
    method: {precision: fp16, duration: 2 min}
    require:
      sustained_flops: at least 140 TFLOPS
      host_copy_bandwidth: at least 20 GB/s
      pcie_width: at least 16

  - id: 2.2
    title: Volume throughput
    gate: G2
    measure: storage.io
    method: {path: /workspace, block_size: 1 MiB, working_set: 20 GB, duration: 1 min}
    each: {pattern: [read, write]}
    require:
      sustained_bandwidth: {read: at least 400 MB/s, write: at least 200 MB/s}

  - id: 2.3
    title: Small reads
    gate: G2
    measure: storage.io
    method: {path: /workspace, pattern: randread, block_size: 4 KiB, working_set: 20 GB, duration: 1 min}
    require:
      sustained_iops: at least 5,000 IOPS

  # Most loaders map the weights, which a network volume can serve far more slowly than plain reads.
  - id: 2.4
    title: Loading an 8B model
    gate: G2
    measure: model_load
    method: {path: /workspace, size: 16 GB, access: mmap}
    require:
      load_time: at most 2 min

  - id: 2.5
    title: Downloads
    text: Downloads reach 500 Mbit/s. Traffic to the volume is not counted.
    gate: G2
    measure: network.egress
    method:
      url: https://downloads.example.com/10GB.bin
      control_url: https://mirror.example.org/10GB.bin
      duration: 20 s
    require:
      bandwidth: at least 500 Mbit/s

  - id: 3.1
    title: The volume outlives the container
    gate: G3
    measure: recovery
    method: {event: stop_start, path: /workspace}
    require:
      data: kept
      recovery_time: at most 5 min
