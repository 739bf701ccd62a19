# Refreshes the baselines and opens a pull request with the change. A live refresh costs money, so it runs
# only on request, and only on a branch of this repository, never on a fork's. The job that runs the agent cannot
# write to the repository.
name: Refresh baselines

on:
  workflow_dispatch:
    inputs:
      live:
        description: Record from the provider. Otherwise the replayed figures are accepted
        type: boolean
        default: false
      only-stale:
        description: Pay only for the cases and steps that have no recording
        type: boolean
        default: true
      max-cost:
        description: The most to spend, in dollars
        default: "5"

permissions: {}

concurrency: spendgate-refresh-${{ github.ref }}

jobs:
  refresh:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      artifact: ${{ steps.upload.outputs.artifact-id }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/spendgate
      - name: Refresh
        working-directory: .
        env:
          LIVE: ${{ inputs.live }}
          ONLY_STALE: ${{ inputs.only-stale }}
          MAX_COST: ${{ inputs.max-cost }}
          # The usual keys, and those that the scenarios name in `keys`.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        run: |
          reports=$RUNNER_TEMP/spendgate
          live=()
          if [[ $LIVE == true ]]; then live=(--live --max-cost "$MAX_COST"); fi
          if [[ $LIVE == true && $ONLY_STALE == true ]]; then live+=(--only-stale); fi
          status=0
          spendgate baseline refresh "${live[@]}" --report "$reports/refresh.md" || status=$?
          # What one scenario has stored is paid for, so it is proposed even if another has failed.
          mkdir -p "$reports"
          if ((status != 0)); then
            printf '\n**The refresh failed, and only a part may be stored.** See [its log](%s).\n' \
              "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" >>"$reports/refresh.md"
          fi
          cat "$reports/refresh.md" >>"$GITHUB_STEP_SUMMARY"
          git add --all budgets
          git diff --cached --binary -- budgets/baselines budgets/recordings budgets/requests >"$reports/refresh.patch"
          exit "$status"
      - uses: actions/upload-artifact@v7
        id: upload
        if: ${{ !cancelled() }}
        with:
          name: refresh
          path: ${{ runner.temp }}/spendgate
          overwrite: true

  propose:
    needs: refresh
    if: ${{ !cancelled() && needs.refresh.outputs.artifact != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: refresh
          path: ${{ runner.temp }}/spendgate
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          reports=$RUNNER_TEMP/spendgate
          if [[ ! -s $reports/refresh.patch ]]; then
            echo "No baseline changed."
            exit
          fi
          branch=spendgate/refresh-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
          git switch --create "$branch"
          git apply --index --include='*budgets/baselines/*' --include='*budgets/recordings/*' \
            --include='*budgets/requests/*' "$reports/refresh.patch"
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Refresh the cost baselines"
          git push origin "$branch"
          gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "Refresh the cost baselines" \
            --body-file "$reports/refresh.md"
