# Save as .github/workflows/retest.yml in a private repository that holds lease.yaml, lease.methods.json, hosts.yaml,
# known_hosts, `retest`, and a requirements.txt that pins pytest-gpuaccept. The runs are committed to it.
name: Re-test the GPU lease
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
concurrency: retest
permissions:
  contents: write
jobs:
  retest:
    runs-on: ubuntu-latest # or a runner of your own, where the hosts are on a private network
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: pip install -r requirements.txt
      - name: Re-test
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
          GPUACCEPT_WEBHOOK: ${{ secrets.GPUACCEPT_WEBHOOK }}
        run: |
          mkdir -p ~/.ssh && cat known_hosts >> ~/.ssh/known_hosts
          eval "$(ssh-agent -s)" && trap 'ssh-agent -k' EXIT
          printf '%s\n' "$SSH_KEY" | ssh-add -
          ./retest
      - name: Keep the run
        if: always()
        run: |
          echo '* -text' > acceptance/.gitattributes # converted line ends would break the hashes
          git add --force acceptance # an ignored *.log would be missing evidence
          git -c user.name=retest -c user.email=retest@example.invalid commit -m "Re-test of $(date -u +%F)"
          git push
