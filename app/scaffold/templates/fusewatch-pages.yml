#% import "shared-steps.yml" as shared
# Publishes the dashboard after each night and each triage. In Settings, Pages, choose GitHub Actions as the
# source. The site is public even if the repository is private, unless your plan lets you restrict it.
name: Fusewatch pages

on:
  workflow_run:
    workflows: [Fusewatch nightly]
    types: [completed]
  workflow_dispatch:

permissions:
  contents: read
  pages: write
  id-token: write

# A run that waits may give way to a later one, which publishes all that it would have.
concurrency:
  group: fusewatch-pages

env:
<% shared.history_variables() %>

defaults:
  run:
    shell: bash

jobs:
  # This job can deploy: never check out the code or load a cache here.
  pages:
    if: ${{ github.event.workflow_run.conclusion != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
#% include "install-steps.yml"
<% shared.driver() %>
      # Add `--logs` to publish the workers' logs too.
      - name: Write the pages
        env:
          FUSEWATCH_DB: ${{ secrets.FUSEWATCH_DB || format('{0}/results.db', runner.temp) }}
          FUSEWATCH_GIT_TOKEN: ${{ github.token }}
        run: |
          [ "$HISTORY_IN" != branch ] || fusewatch history pull --remote "$HISTORY_REMOTE" --must-exist
          fusewatch publish "$RUNNER_TEMP/site"
      - uses: actions/upload-pages-artifact@<% "v2" if enterprise else "v4" %>
        with:
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@<% "v3" if enterprise else "v4" %>
