# Runs the default branch against the real model, which can change what it does with no change to the code.
# It costs money every night, under a cap. The job cannot write to the repository.
name: Nightly drift

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: spendgate-drift-${{ github.ref }}

jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/spendgate
      - name: Sample the model
        working-directory: .
        env:
          # The most that one night may spend, in dollars.
          MAX_COST: "5"
          # The usual keys, and those that the scenarios name in `keys`.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        run: |
          reports=$RUNNER_TEMP/spendgate
          status=0
          spendgate gate --live --max-cost "$MAX_COST" \
            --report "$reports/drift.md" --report "$reports/drift.html" || status=$?
          if [[ ! -f $reports/drift.md ]]; then exit "$status"; fi
          if ((status == 1)); then
            printf '\n%s %s\n' "If the model has drifted, run the workflow Refresh baselines with live on and only-stale off." \
              "Until then, a pull request that changes a prompt is charged with this rise too." >>"$reports/drift.md"
          fi
          cat "$reports/drift.md" >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: drift
          path: ${{ runner.temp }}/spendgate
          overwrite: true
