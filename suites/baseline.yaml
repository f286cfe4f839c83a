# Does each machine reach the rates that were promised? Storage, GPUs and network, for a few minutes each.
contract: Baseline pack

gates:
  - {id: G2, title: Single-node baseline}

clauses:
  - id: 2.1
    title: Sequential reads
    gate: G2
    measure: storage.io
    method:
      path: /mnt/data
      pattern: read
      block_size: 1 MiB
      working_set: 32 GiB                 # make it as large as your real data; the provider's cache may hold less
      duration: 1 min                     # make it outlast any burst credit, which can be half an hour
    require:
      # A limiter sits exactly at the nominal figure, so a limit needs a margin below it.
      sustained_bandwidth: at least 95% of 2 GB/s         # EDIT

  - id: 2.2
    title: Sequential writes
    gate: G2
    measure: storage.io
    method:
      path: /mnt/data
      pattern: write
      block_size: 1 MiB
      working_set: 32 GiB
      duration: 1 min
    require:
      sustained_bandwidth: at least 95% of 1 GB/s         # EDIT

  - id: 2.3
    title: Random reads
    gate: G2
    measure: storage.io
    method:
      path: /mnt/data
      pattern: randread
      block_size: 4 KiB
      working_set: 32 GiB
      duration: 1 min
    require:
      sustained_iops: at least 95% of 100,000 IOPS        # EDIT

  - id: 2.4
    title: Read latency
    gate: G2
    measure: storage.io
    method:
      path: /mnt/data
      pattern: randread
      block_size: 4 KiB
      queue_depth: 1                      # under a deep queue, latency is the test's own wait
      working_set: 32 GiB
      duration: 30 s
    require:
      latency_p99: at most 2 ms           # EDIT

  - id: 2.5
    title: GPU compute
    gate: G2
    measure: gpu.compute                  # needs the host's own PyTorch
    method:
      precision: bf16
      duration: 1 min
    require:
      flops: at least 550 TFLOPS          # EDIT: of the slowest GPU; dense, and well below the data sheet's peak
      memory_bandwidth: at least 2.5 TB/s # EDIT
      throttled: no

  - id: 2.6
    title: Bandwidth between servers
    gate: G2
    measure: network.throughput           # the hosts are paired; or name a `peer` from the hosts file
    method:
      duration: 1 min
    require:
      sustained_bandwidth: at least 90% of 100 Gbit/s     # EDIT
