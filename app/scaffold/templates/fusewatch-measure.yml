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

jobs:
  measure:
    if: ${{ !github.event.label || github.event.label.name == 'fusewatch-accept' }}
    runs-on: ubuntu-latest
    steps:
      # __INSTALL__
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          # With no credentials left, a private repository cannot be fetched later.
          fetch-depth: 0
          lfs: true
      # GitHub lets only this pull request load what it saves.
      - name: Cache models and builds
        uses: actions/cache@v5
        with:
          path: |
            ${{ runner.temp }}/fusewatch-cache/builds
            ${{ runner.temp }}/huggingface-cache
          key: fusewatch-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('fusewatch.toml') }}-${{ github.event.pull_request.base.sha || github.sha }}
          restore-keys: fusewatch-${{ runner.os }}-${{ runner.arch }}-
      # The commit status is the gate. This job must succeed whatever the verdict, or no result is posted.
      - name: Measure
        env:
          FUSEWATCH_CACHE: ${{ runner.temp }}/fusewatch-cache
          HF_HUB_CACHE: ${{ runner.temp }}/huggingface-cache
        run: fusewatch pr --fail-on never --output fusewatch-result.json
      - uses: actions/upload-artifact@v6
        with:
          name: fusewatch-result
          path: fusewatch-result.json
          if-no-files-found: error
