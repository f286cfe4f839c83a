# A cloud disk with burst credit. The credit is full on the first day, so a short test sees only the burst. These runs
# outlast it, and rest beforehand so that it is full again. The figures are examples, not measurements.
contract: Burstable cloud disk
parties: {customer: Example AI, provider: Example Cloud}
servers: 1
tolerance: 2%                   # the limiter sits exactly at the nominal figures
fee: 80 USD/month

clauses:
  - id: 1
    title: Capacity
    text: The disk has 512 GiB, of which 500 GB is usable.
    measure: storage.capacity
    method: {path: /mnt/disk, mount_point: /mnt/disk}
    require:
      raw: at least 512 GiB
      usable: at least 500 GB

  - id: 2
    title: Throughput
    text: 150 MB/s at all times, and bursts of 250 MB/s for 30 minutes.
    measure: storage.io
    method:
      path: /mnt/disk
      block_size: 1 MiB
      working_set: 32 GiB
      rest: 30 min
      duration: 45 min
      warmup: 0 s
      window: 10 s
      peak_window: 25 min
      sustain_window: 5 min
    each: {pattern: [read, write]}
    require:
      sustained_bandwidth: at least 150 MB/s
      peak_bandwidth: at least 250 MB/s
      burst_duration: at least 30 min
    remedy:
      credits:
        - {shortfall: 10%, credit: 25%}
      claim_within: 30 days
      claim_from: month end

  - id: 3
    title: IOPS
    text: 2,300 IOPS for 99% of the time, and up to 3,500 IOPS in bursts.
    measure: storage.io
    method: {path: /mnt/disk, pattern: randread, block_size: 4 KiB, queue_depth: 32, working_set: 32 GiB,
             rest: 30 min, duration: 45 min}
    require:
      iops: at least 2,300 IOPS, 99% of the time

  # It has clause 3's method, so the two share one measurement.
  - id: 4
    title: Burst IOPS
    force: target               # "up to" promises nothing
    measure: storage.io
    method: {path: /mnt/disk, pattern: randread, block_size: 4 KiB, queue_depth: 32, working_set: 32 GiB,
             rest: 30 min, duration: 45 min}
    require:
      peak_iops: at least 3,500 IOPS

  - id: 5
    title: Latency
    text: Single requests take single-digit milliseconds.
    measure: storage.io
    method: {path: /mnt/disk, pattern: randread, block_size: 4 KiB, queue_depth: 1, working_set: 8 GiB,
             duration: 1 min}
    require:
      latency_p99: less than 10 ms

  - id: 6
    title: Persistence
    text: The data outlives a stop and start of the machine, which is back within 10 minutes.
    measure: recovery
    method: {event: stop_start, path: /mnt/disk}
    require:
      data: kept
      recovery_time: at most 10 min
