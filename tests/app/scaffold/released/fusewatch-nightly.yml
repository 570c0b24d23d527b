# Measures the default branch against the yardstick every night. The job fails when there is a new alert.
# Hosted runners keep nothing, so each night takes the database from the last one's artifact and leaves its own.
name: Fusewatch nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      alert:
        description: The id of an alert or group to triage. Leave it empty to measure a night.
      triage:
        description: Acknowledge it as real, or dismiss it as false or meant.
        type: choice
        options: [ack, dismiss]
        default: ack
      note:
        description: What is known about it.

permissions:
  actions: read
  contents: read

# Two nights at once would each go on from the same database, and one would be lost.
concurrency:
  group: fusewatch-nightly

jobs:
  nightly:
    if: ${{ github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch }}
    runs-on: ubuntu-latest
    steps:
      - uses: example/fusewatch@v1
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          # The yardstick and the last good build are old commits.
          fetch-depth: 0
          lfs: true
      - name: Cache models and builds
        uses: actions/cache@v5
        with:
          path: |
            ${{ runner.temp }}/fusewatch-cache/builds
            ${{ runner.temp }}/huggingface-cache
          key: fusewatch-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('fusewatch.toml') }}-${{ github.sha }}
          restore-keys: fusewatch-${{ runner.os }}-${{ runner.arch }}-
      # Only an artifact of this branch of this repository will do: a fork can upload one under any name.
      # If the download fails, so does the job, rather than start history afresh.
      - name: Restore the history
        id: history
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          run=$(gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=fusewatch-history&per_page=100" |
            jq --slurp --arg branch "$GITHUB_REF_NAME" '
              [.[].artifacts[] | select((.expired | not) and (.workflow_run
                | .head_branch == $branch and .head_repository_id == .repository_id))]
              | max_by(.created_at).workflow_run.id // empty')
          if [ -n "$run" ]; then
            gh run download "$run" --repo "$GITHUB_REPOSITORY" --name fusewatch-history --dir "$RUNNER_TEMP/history"
          fi
      - name: Install the driver, if the database is PostgreSQL
        shell: bash
        env:
          NEEDED: ${{ startsWith(secrets.FUSEWATCH_DB, 'postgres') }}
        run: |
          if [ "$NEEDED" = true ]; then
            scripts=$(dirname "$(readlink -f "$(command -v fusewatch)")")
            "$scripts/python" -I -m pip install --quiet --no-cache-dir 'psycopg[binary]>=3.2'
          fi
      - name: Triage
        if: ${{ inputs.alert }}
        env:
          FUSEWATCH_DB: ${{ secrets.FUSEWATCH_DB || format('{0}/history/results.db', runner.temp) }}
          TRIAGE: ${{ inputs.triage }}
          ALERT: ${{ inputs.alert }}
          NOTE: ${{ inputs.note }}
        run: fusewatch alerts "$TRIAGE" ${NOTE:+--note "$NOTE"} -- "$ALERT"
      - name: Measure
        if: ${{ !inputs.alert }}
        # Under the job's own limit, so that a night which runs out of time is still saved.
        timeout-minutes: 330
        env:
          FUSEWATCH_CACHE: ${{ runner.temp }}/fusewatch-cache
          HF_HUB_CACHE: ${{ runner.temp }}/huggingface-cache
          # Both secrets are optional: a PostgreSQL URL in place of the artifact, and a Slack-compatible webhook.
          FUSEWATCH_DB: ${{ secrets.FUSEWATCH_DB || format('{0}/history/results.db', runner.temp) }}
          FUSEWATCH_WEBHOOK: ${{ secrets.FUSEWATCH_WEBHOOK }}
        run: |
          fusewatch cache prune --older-than 14
          # `current` would be the runtime that came with Fusewatch, and not what this repository builds.
          fusewatch nightly --build git:HEAD
      - name: Save the history
        if: ${{ always() && steps.history.outcome == 'success' }}
        uses: actions/upload-artifact@v6
        with:
          name: fusewatch-history
          path: ${{ runner.temp }}/history
          if-no-files-found: ignore
          overwrite: true
          retention-days: 30
