contract: Format 1
parties: {customer: The tenant, provider: The provider}
servers: 1
fee: 1,000 USD/month
gates: [{id: G1}, {id: G2}]
clauses:
  - {id: 1, gate: G1, measure: host, require: {cpus: at least 1, architecture: "*"}}
  - {id: 2, gate: G1, measure: storage.capacity, method: {path: /var/tmp}, require: {filesystem: "*"}}
  - {id: 3, gate: G1, measure: attestation, method: {document: statement.txt}, require: {attested: yes}}
  - id: 4
    gate: G2
    measure: storage.io
    method: {path: /var/tmp, queue_depth: 1, working_set: 16 MiB, duration: 2 s}
    require: {sustained_bandwidth: at least 1 MB/s, latency_p50: at most 1 s}
  - id: 5
    gate: G2
    measure: command
    method: {run: echo 7.53, unit: s}
    baseline: {run: echo 10.17}
    require: {value: at least 25% below baseline}
  - id: 6
    gate: G2
    measure: command
    method: {run: echo 4.1, unit: GB/s}
    require: {value: at least 5.23 GB/s}
    remedy: {claim_within: 30 days, credits: [{shortfall: 5%, credit: 10%}]}
  - {id: 7, gate: G2, measure: command, method: {run: exit 3}, require: {value: 1}}
