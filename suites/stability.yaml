# Does it last? Data and recovery time over a restart, which needs --contract-disrupt, and then 72 hours of rounds.
contract: Stability pack

gates:
  - {id: G4, title: Stability}

clauses:
  - id: 4.1
    title: Persistence and recovery
    gate: G4
    measure: recovery
    method:
      event: stop_start                   # the hosts file says how it is done
      path: /mnt/data
    require:
      data: kept                          # EDIT: `erased` for a scratch disk that must be wiped
      recovery_time: at most 15 min       # EDIT

  - id: 4.2
    title: One round of the soak
    gate: G4
    measure: storage.io
    # hosts: gpu-01                       # if the hosts share this volume, name one, here and in the next clause
    method:
      path: /mnt/data
      pattern: read
      working_set: 8 GiB
      duration: 30 s
    require:
      bandwidth: at least 90% of 2 GB/s   # EDIT

  - id: 4.3
    title: 72 hours stable
    gate: G4
    measure: soak                         # it runs on the hosts, so this machine may sleep
    method:
      repeat: [4.2]
      duration: 72 h
      every: 15 min
    require:
      rounds_passed: at least 99%
      coverage: at least 95%
      longest_outage: at most 30 min
      drift: at most 10%
      gpu_errors: exactly 0
