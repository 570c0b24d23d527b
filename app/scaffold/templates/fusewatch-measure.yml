#% import "shared-steps.yml" as shared
# Compares a pull request with its merge base. fusewatch-comment.yml, which knows this workflow by its name,
# posts the result. The pull request's code runs here and can read all that the job holds: add no secrets.
name: Fusewatch measure

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:

permissions:
  contents: read

# A new measurement cancels the one before. Any other label gets a group of its own, and so cancels nothing.
concurrency:
  group: >-
    fusewatch-measure-${{ github.event.pull_request.number || github.ref }}-${{
    (!github.event.label || github.event.label.name == 'fusewatch-accept') && 'latest' || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  measure:
    if: ${{ !github.event.label || github.event.label.name == 'fusewatch-accept' }}
    runs-on: ubuntu-latest
    steps:
#% include "install-steps.yml"
<% shared.checkout() %>
      # Pull requests save nothing, or they would push the repository's other caches out.
      - name: Restore the models that the nights have downloaded
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/huggingface-cache
          key: fusewatch-models-${{ hashFiles('fusewatch.toml') }}
          restore-keys: fusewatch-models-
      # The commit status is the gate. This job must succeed whatever the verdict, or no result is posted.
      - name: Measure
        # Under the job's own limit, which would end it as if somebody had cancelled it.
        timeout-minutes: 330
        env:
          FUSEWATCH_CACHE: ${{ runner.temp }}/fusewatch-cache
          HF_HUB_CACHE: ${{ runner.temp }}/huggingface-cache
          # Optional, and only for this repository's own branches: a merge queue runs forks' code too.
          HF_TOKEN: ${{ github.event.pull_request.head.repo.full_name == github.repository && secrets.HF_TOKEN || '' }}
        # The runner signals only the shell, so Fusewatch takes its place.
        run: exec fusewatch pr --fail-on never --output fusewatch-result.json
      - uses: actions/upload-artifact@<% "v3" if enterprise else "v6" %>
        with:
          name: fusewatch-result
          path: fusewatch-result.json
          if-no-files-found: error
#% if not enterprise
          overwrite: true
#% endif
