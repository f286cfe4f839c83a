# How long will the GPUs wait? Checkpoints, model loading, a KV cache's traffic, and time to first token.
contract: Workload pack

gates:
  - {id: G3, title: Workload}

clauses:
  - id: 3.1
    title: Checkpoints
    gate: G3
    measure: checkpoint
    method:
      path: /mnt/data
      size: 64 GB                         # EDIT: all shards of one host
      shards: 8
    require:
      save_time: at most 90 s             # EDIT: until the last shard is flushed
      load_time: at most 45 s             # EDIT
      data: kept

  - id: 3.2
    title: Model loading
    gate: G3
    measure: model_load
    method:
      path: /mnt/data
      size: 64 GB                         # EDIT: or remove it, and let `path` name your real weights
    require:
      load_time: at most 45 s             # EDIT

  - id: 3.3
    title: KV cache reads
    gate: G3
    measure: kv_replay
    method:
      path: /mnt/data
      prompt_tokens: 8,192                # or `trace: requests.jsonl`, to replay your own traffic
      requests: 32
      bytes_per_token: 128 KiB            # EDIT: or `model_config: config.json`
      concurrency: 16
      cache: primed
    require:
      read_bandwidth: at least 1.5 GB/s   # EDIT

  - id: 3.4
    title: Time to first token
    gate: G3
    measure: inference
    method:
      endpoint: http://127.0.0.1:8000/v1  # EDIT: your model server, as the host sees it
      prompt_tokens: 2,048
      output_tokens: 128
      concurrency: 16
      cache: cold
    # To compare two set-ups, add `baseline: {endpoint: …}` and write limits like `at least 25% below baseline`.
    require:
      ttft_p50: at most 1 s               # EDIT
      ttft_p99: at most 4 s               # EDIT
      output_throughput: at least 500 tokens/s            # EDIT
      error_rate: at most 1%
