# An inference server with an NVMe-oF array as its KV cache tier, accepted in four gates over about ten weeks. Run
# each with --contract-gate; a miss stops the later ones.
#
# The gates and the figures of clauses 1.2, 1.3, 2.1, 3.1 to 3.4 and 3.6 follow those that Mingxin Technology publishes
# for its FX100 array. They are a vendor's own and were not reproduced here. All other figures are invented.
contract: Inference server and KV cache array
parties: {customer: Example AI, provider: Example Cloud}
servers: 1
tolerance: 1%
fee: 14,600 USD/month
credit_cap: 50%

gates:
  - {id: G1, title: Arrival}
  - {id: G2, title: Single-node baseline}
  - {id: G3, title: Time to first token and throughput}
  - {id: G4, title: 72 hours stable}

clauses:
  - id: 1.1
    title: GPUs
    text: The server has eight whole AMD MI308X accelerators, free of uncorrected errors.
    gate: G1
    measure: gpu
    require:
      count: exactly 8
      model: MI308X*
      partitioned: no
      uncorrected_errors: exactly 0
    remedy: The server is replaced within five working days.

  - id: 1.2
    title: Array
    text: The array has four disks in RAID 0, 14 TB in all, formatted as XFS. At least 13.5 TB is usable.
    gate: G1
    measure: storage.capacity
    method: {path: /mnt/array, mount_point: /mnt/array}
    require:
      raw: at least 14 TB
      usable: at least 13.5 TB
      raid_level: raid0
      filesystem: xfs

  - id: 1.3
    title: Storage port
    text: The array is reached over one 100GbE RoCEv2 port.
    gate: G1
    measure: network.port
    require:
      speed: 100GbE
      link_layer: RoCE
      active_ports: at least 1

  - id: 2.1
    title: Read throughput
    text: The Provider guarantees 5.23 GB/s of sustained reads, and 8 GB/s for bursts of 30 seconds.
    gate: G2
    measure: storage.io
    method:
      path: /mnt/array
      mount_point: /mnt/array
      pattern: read
      block_size: 1 MiB
      queue_depth: 16
      jobs: 4
      working_set: 1 TiB
      rest: 0 s                 # the array has no burst credit for the fill to spend
      duration: 10 min
      peak_window: 30 s
    require:
      sustained_bandwidth: at least 5.23 GB/s
      peak_bandwidth: at least 8 GB/s
    remedy:
      text: Service credits, and termination without penalty after three months in breach.
      credits:
        - {shortfall: 5%, credit: 10%}
        - {shortfall: 20%, credit: 30%}
      claim_within: 30 days

  - id: 2.2
    title: Small reads
    text: The array serves 400,000 IOPS of 4 KiB random reads.
    gate: G2
    measure: storage.io
    method: {path: /mnt/array, pattern: randread, block_size: 4 KiB, queue_depth: 32, jobs: 8, working_set: 200 GiB,
             duration: 5 min}
    require:
      iops: at least 90% of 400,000 IOPS, 99% of the time

  - id: 2.3
    title: Bandwidth through the storage port
    text: The fabric between the server and the array carries 80 Gbit/s.
    gate: G2
    measure: network.throughput
    method: {peer: array, direction: receive, duration: 2 min}
    require:
      sustained_bandwidth: at least 80 Gbit/s

  - id: 2.4
    title: Public bandwidth
    text: Downloads from the internet reach 1 Gbit/s. Traffic to the array is not public traffic, and is not counted.
    gate: G2
    measure: network.egress
    method:
      url: https://downloads.example.com/10GB.bin
      control_url: https://mirror.example.org/10GB.bin
      duration: 30 s
    require:
      bandwidth: at least 90% of 1 Gbit/s

  - id: 3.1
    title: KV cache reads
    text: Sixteen cold restores at once read the cache at 5.23 GB/s.
    gate: G3
    measure: kv_replay
    method: {path: /mnt/array, prompt_tokens: "32,768", requests: 32, bytes_per_token: 248 KiB, concurrency: 16,
             cache: primed}
    require:
      read_bandwidth: at least 5.23 GB/s

  # Both servers run the same model; one keeps its cache on the array, and the other on local NVMe.
  - id: 3.2
    title: Time to first token and throughput
    text: >-
      Against local NVMe, the median time to first token is at least 25% lower, its 99th percentile at most 5% higher,
      and throughput at least 29% higher.
    gate: G3
    measure: inference
    method:
      endpoint: http://127.0.0.1:8000/v1
      prompt_tokens: 32,768
      output_tokens: 128
      requests: 128
      repeats: 3
      cache: restore
      evict: reset
    baseline: {endpoint: "http://127.0.0.1:8001/v1"}
    each: {concurrency: [8, 16, 32]}
    require:
      ttft_p50: at least 25% below baseline
      ttft_p99: at most 5% above baseline
      output_throughput: at least 29% above baseline
      error_rate: at most 1%
    remedy: The Customer may end the lease, and pays for no later gate.

  - id: 3.3
    title: Throughput at its best
    text: At 16 requests at once, throughput is designed to be up to 40% higher.
    gate: G3
    force: target
    measure: inference
    method:
      endpoint: http://127.0.0.1:8000/v1
      prompt_tokens: 32,768
      output_tokens: 128
      requests: 128
      repeats: 3
      cache: restore
      evict: reset
      concurrency: 16
    baseline: {endpoint: "http://127.0.0.1:8001/v1"}
    require:
      output_throughput: at least 40% above baseline

  - id: 3.4
    title: Model loading
    text: A 70B model loads from the array at least six times faster than from NFS.
    gate: G3
    measure: model_load
    method: {path: /mnt/array/models/70b}
    baseline: {path: /mnt/nfs/models/70b}
    require:
      load_time: at least 6x faster than baseline

  - id: 3.5
    title: Cost of a million tokens
    gate: G3
    force: target
    measure: cost
    method: {throughput_from: 3.3, throughput: output_throughput, gpus: 8, utilization: 60%, rent: "14,600 USD/month"}
    require:
      per_million_tokens: at most 130 USD

  # Size over time is 5.58 GB/s, while the vendor's sustained rate is 6.40 GB/s: so the limit is on the time.
  - id: 3.6
    title: Checkpoints
    text: Eight shards of 65.6 GB are saved and flushed within 94 seconds, and read back unchanged.
    gate: G3
    measure: checkpoint
    method: {path: /mnt/array, size: 524.8 GB, shards: 8}
    require:
      save_time: at most 94 s
      data: kept

  - id: 4.1
    title: Persistence and recovery
    text: Data on the array outlives a rebuild of the server, which is back within 30 minutes.
    gate: G4
    measure: recovery
    method: {event: rebuild, path: /mnt/array, size: 10 GB}
    require:
      data: kept
      recovery_time: at most 30 min

  - id: 4.2
    title: Routine read test
    gate: G4
    retest: yes
    measure: storage.io
    method: {path: /mnt/array, pattern: read, working_set: 32 GiB, duration: 30 s}
    require:
      bandwidth: at least 90% of 5.23 GB/s

  - id: 4.3
    title: Stability
    text: The system is stable for 72 hours.
    gate: G4
    measure: soak
    method: {repeat: [4.2], duration: 72 h, every: 10 min}
    require:
      rounds_passed: at least 99%
      coverage: at least 95%
      longest_outage: at most 30 min
      drift: at most 5%
      gpu_errors: exactly 0
