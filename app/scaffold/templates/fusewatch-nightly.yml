#% import "shared-steps.yml" as shared
# Measures the default branch against the yardstick every night, and fails when there is a new alert.
# History is kept on the branch fusewatch-history. Only the jobs that run none of the build's code may write.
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
      afresh:
        description: If the history is missing, start afresh with a new yardstick.
        type: boolean
        default: false

permissions:
  contents: read

# A night goes on from the one before. Each triage has a group of its own, so it neither waits nor cancels.
concurrency:
  group: fusewatch-nightly${{ inputs.alert && github.run_id || '' }}

env:
<% shared.history_variables() %>

defaults:
  run:
    shell: bash

jobs:
  # A missing history must not pass for a first night, whose yardstick would absorb every regression.
  earlier:
    if: ${{ !inputs.alert && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read
    outputs:
      last-success: ${{ steps.ask.outputs.last-success }}
      artifact-run: ${{ steps.ask.outputs.artifact-run }}
    steps:
      - name: Ask for earlier nights
        id: ask
        if: ${{ env.HISTORY_IN == 'branch' }}
        env:
          TOKEN: ${{ github.token }}
        run: |
          get() {
            curl --fail --silent --show-error --retry 3 --header @- \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/$1" <<< "Authorization: Bearer $TOKEN"
          }
          workflow=$(get "runs/$GITHUB_RUN_ID" | jq --exit-status .workflow_id)
          last=$(get "workflows/$workflow/runs?status=success" | jq '[.workflow_runs[].id] | max // empty')
          echo "last-success=$last" >> "$GITHUB_OUTPUT"
#% if not enterprise
          # History that was kept in an artifact is taken over, unless a later night has gone on without it.
          # Only one of this branch of this repository will do: a fork can upload one under any name.
          run=$(get "artifacts?name=fusewatch-history&per_page=100" |
            jq --arg branch "$GITHUB_REF_NAME" --argjson last "${last:-0}" '
              [.artifacts[] | select((.expired | not) and (.workflow_run
                | .id >= $last and .head_branch == $branch and .head_repository_id == .repository_id))]
              | max_by(.created_at).workflow_run.id // empty')
          echo "artifact-run=$run" >> "$GITHUB_OUTPUT"
#% endif

  nightly:
    needs: earlier
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
    outputs:
      packed: ${{ steps.upload.outcome == 'success' }}
    steps:
#% include "install-steps.yml"
<% shared.driver() %>
<% shared.checkout() %>
#% if not enterprise
      - name: Take over the history of an artifact
        if: ${{ needs.earlier.outputs.artifact-run }}
        uses: actions/download-artifact@v7
        with:
          name: fusewatch-history
          path: .fusewatch
          run-id: ${{ needs.earlier.outputs.artifact-run }}
          github-token: ${{ github.token }}
#% endif
      - name: Pull the history
        id: history
        if: ${{ env.HISTORY_IN == 'branch' }}
        env:
          FUSEWATCH_GIT_TOKEN: ${{ github.token }}
          MUST_EXIST: ${{ !inputs.afresh && !needs.earlier.outputs.artifact-run && needs.earlier.outputs.last-success || '' }}
        run: fusewatch history pull --remote "$HISTORY_REMOTE" ${MUST_EXIST:+--must-exist}
      - name: Choose the caches
        id: caches
        env:
          # A fork can read the cache, so that of a public repository gets no model that took a token.
          MODELS: ${{ github.event.repository.private || secrets.HF_TOKEN == '' }}
        run: printf 'week=%s\nmodels=%s\n' "$(date -u +%G-%V)" "$MODELS" >> "$GITHUB_OUTPUT"
      - name: Cache the models
        if: ${{ steps.caches.outputs.models == 'true' }}
        uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/huggingface-cache
          key: fusewatch-models-${{ hashFiles('fusewatch.toml') }}
      # It is there for the yardstick, so it is saved once a week and not for every commit.
      - name: Restore the builds
        id: builds
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/fusewatch-cache/builds
          key: fusewatch-builds-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('fusewatch.toml') }}-${{ steps.caches.outputs.week }}
          restore-keys: fusewatch-builds-${{ runner.os }}-${{ runner.arch }}-
      - name: Measure
        # Under the job's own limit, so that a night which runs out of time is still saved.
        timeout-minutes: 330
        env:
          FUSEWATCH_CACHE: ${{ runner.temp }}/fusewatch-cache
          HF_HUB_CACHE: ${{ runner.temp }}/huggingface-cache
          # All optional: a PostgreSQL URL, a Slack-compatible webhook, and a token that can read models.
          FUSEWATCH_DB: ${{ secrets.FUSEWATCH_DB }}
          FUSEWATCH_WEBHOOK: ${{ secrets.FUSEWATCH_WEBHOOK }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          # For the files in Git LFS of the yardstick and of the last good build.
<% shared.read_token() %>
        # The runner signals only the shell, so Fusewatch takes its place. `current` would be the runtime
        # that came with Fusewatch, and not what this repository builds.
        run: exec fusewatch nightly --build git:HEAD
      - name: Pack the night
        id: pack
        if: ${{ always() && steps.history.outcome == 'success' }}
        env:
          FUSEWATCH_GIT_TOKEN: ${{ github.token }}
        run: fusewatch history pack --remote "$HISTORY_REMOTE" -o "$RUNNER_TEMP/fusewatch-pack.jsonl"
      - id: upload
        if: ${{ always() && steps.pack.outcome == 'success' }}
        uses: actions/upload-artifact@<% "v3" if enterprise else "v6" %>
        with:
          name: fusewatch-pack
          path: ${{ runner.temp }}/fusewatch-pack.jsonl
          if-no-files-found: error
#% if not enterprise
          overwrite: true
#% endif
      - name: Drop the builds that tonight did not use
        id: prune
        if: ${{ !cancelled() && steps.builds.outcome == 'success' && steps.builds.outputs.cache-hit != 'true' }}
        env:
          FUSEWATCH_CACHE: ${{ runner.temp }}/fusewatch-cache
        run: fusewatch cache prune --older-than 0.5
      - name: Save the builds
        if: ${{ !cancelled() && steps.prune.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/fusewatch-cache/builds
          key: ${{ steps.builds.outputs.cache-primary-key }}

  # Also after an alert or a time-out. This job can write: never check out the code or load a cache here.
  save:
    needs: nightly
    if: ${{ always() && needs.nightly.outputs.packed == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
#% include "install-steps.yml"
      # The build could decide what the artifact holds, so it gets a folder from which nothing is run.
      - uses: actions/download-artifact@<% "v3" if enterprise else "v7" %>
        with:
          name: fusewatch-pack
          path: ${{ runner.temp }}/untrusted-artifact
      - name: Push the night
        env:
          FUSEWATCH_GIT_TOKEN: ${{ github.token }}
        run: fusewatch history push --remote "$HISTORY_REMOTE" "$RUNNER_TEMP/untrusted-artifact/fusewatch-pack.jsonl"

  triage:
    if: ${{ inputs.alert }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
#% include "install-steps.yml"
<% shared.driver() %>
      - name: Triage
        env:
          FUSEWATCH_DB: ${{ secrets.FUSEWATCH_DB || format('{0}/results.db', runner.temp) }}
          FUSEWATCH_GIT_TOKEN: ${{ github.token }}
          TRIAGE: ${{ inputs.triage }}
          ALERT: ${{ inputs.alert }}
          NOTE: ${{ inputs.note }}
        run: |
          [ "$HISTORY_IN" != branch ] || fusewatch history pull --remote "$HISTORY_REMOTE" --must-exist
          fusewatch alerts "$TRIAGE" ${NOTE:+--note "$NOTE"} -- "$ALERT"
          [ "$HISTORY_IN" != branch ] || fusewatch history push --remote "$HISTORY_REMOTE"
