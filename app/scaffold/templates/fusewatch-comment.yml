# Posts what fusewatch-measure.yml measured, as a comment and a commit status. GitHub runs this file from the
# default branch, with a token that can write: never check out the pull request or load a cache here.
name: Fusewatch comment

on:
  workflow_run:
    workflows: [Fusewatch measure]
    types: [completed]

permissions:
  actions: read # To download the other run's artifact, and to see whether a later run replaced it.
  pull-requests: write
  statuses: write

# One at a time for each branch. The conclusion keeps a run with nothing to post from displacing one that waits.
concurrency:
  group: >-
    fusewatch-comment-${{ github.event.workflow_run.head_repository.id }}-${{
    github.event.workflow_run.head_branch }}-${{ github.event.workflow_run.conclusion }}

jobs:
  comment:
    # After a job that failed there is no result, and the status says so rather than stay missing. One that
    # timed out is `cancelled`, like one that a later run replaced: Fusewatch tells the two apart.
    if: >-
      contains(fromJSON('["pull_request", "merge_group"]'), github.event.workflow_run.event) &&
      contains(fromJSON('["success", "failure", "cancelled", "timed_out", "startup_failure"]'),
      github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
#% include "install-steps.yml"
      # The pull request decides what the artifact holds, so it gets a folder from which nothing is run.
#% if enterprise
      - name: Download the result
        if: github.event.workflow_run.conclusion == 'success'
        shell: bash
        env:
          TOKEN: ${{ github.token }}
          RUN: ${{ github.event.workflow_run.id }}
        run: |
          get() { curl --fail --silent --show-error --location --retry 3 --header @- "$@" <<< "Authorization: Bearer $TOKEN"; }
          archive=$(get "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/runs/$RUN/artifacts?name=fusewatch-result" |
            jq --exit-status --raw-output '.artifacts | max_by(.id).archive_download_url')
          mkdir "$RUNNER_TEMP/untrusted-artifact" && cd "$RUNNER_TEMP/untrusted-artifact"
          ulimit -f 65536 # KiB
          get "$archive" --output result.zip
          unzip -p result.zip '*.json' > fusewatch-result.json
#% else
      - uses: actions/download-artifact@v7
        if: github.event.workflow_run.conclusion == 'success'
        with:
          name: fusewatch-result
          path: ${{ runner.temp }}/untrusted-artifact
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
#% endif
      # Add `--dashboard URL` for a link to your dashboard, and the `--zoo` of `fusewatch pr` if it has one.
      - name: Post
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: fusewatch comment "$RUNNER_TEMP/untrusted-artifact/fusewatch-result.json"
