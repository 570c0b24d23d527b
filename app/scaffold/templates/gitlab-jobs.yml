# Fusewatch compares each merge request with its merge base, and measures the default branch in each
# pipeline schedule whose description holds "fusewatch". History is kept on the branch fusewatch-history.
#
# It needs the variable FUSEWATCH_GITLAB_TOKEN: an access token with the role Developer and the scopes api and
# write_repository. Mask it, do not protect it, and give it the environment scope fusewatch/*.

.fusewatch:
  image: python:3.12
  # Your default image, cache and before_script could bring the repository's code into a job with the token.
  inherit:
    default: [tags]
#% if url
  variables:
    FUSEWATCH_SOURCE: <% url %>
#% endif

.fusewatch-install:
  script:
    - |
      # Given a bare name, pip would install whichever package has that name.
      if [[ ! "${FUSEWATCH_SOURCE:-}" =~ ^[a-z+]+:// ]]; then
        echo "Set the variable FUSEWATCH_SOURCE to git+https://HOST/PATH@REF or https://HOST/FILE.whl."
        exit 1
      fi
      packages=("$FUSEWATCH_SOURCE")
      [[ "${FUSEWATCH_DB:-}" != postgres* ]] || packages+=("psycopg[binary]>=3.2")
      folder=$(mktemp -d)
      python3 -I -m venv "$folder/venv"
      "$folder/venv/bin/python" -I -m pip install --quiet --no-cache-dir -- "${packages[@]}"
      ln -s venv/bin/fusewatch "$folder/fusewatch"
      export PATH="$folder:$PATH"

# These jobs run the build's code, which can read all that they hold.
.fusewatch-measuring:
  extends: .fusewatch
  needs: []
  timeout: 3h
  variables:
    # Earlier commits are built too.
    GIT_DEPTH: "0"
    FUSEWATCH_CACHE: $CI_PROJECT_DIR/.fusewatch-cache
    HF_HUB_CACHE: $CI_PROJECT_DIR/.fusewatch-cache/huggingface
  cache:
    # One for the nights and one for each merge request, so that none gets what another's code left.
    key: $CI_JOB_NAME_SLUG-$CI_MERGE_REQUEST_IID
    paths: [.fusewatch-cache/builds, .fusewatch-cache/huggingface]
    when: always
  before_script:
    - |
      if [ -n "${FUSEWATCH_GITLAB_TOKEN:-}${FUSEWATCH_GIT_TOKEN:-}" ]; then
        echo "The build's code could read Fusewatch's token. Give its variable the environment scope fusewatch/*."
        exit 1
      fi
      if git grep --quiet filter=lfs -- '*.gitattributes' && ! command -v git-lfs > /dev/null; then
        apt-get update -qq
        apt-get install -y -qq git-lfs > /dev/null
      fi
    - !reference [.fusewatch-install, script]
    - fusewatch cache prune --older-than 3

# These jobs hold the token. They get no checkout, no cache, and no artifacts by `needs`, through which
# a build could set their variables. They fetch the one file that they need.
.fusewatch-writing:
  extends: .fusewatch
  variables:
    GIT_STRATEGY: none
  before_script:
    # The project's folder may still hold what an earlier job left.
    - cd "$(mktemp -d)"
    - !reference [.fusewatch-install, script]

fusewatch-measure:
  extends: .fusewatch-measuring
  interruptible: true
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
      variables:
        FUSEWATCH_FAIL_ON: never
    # A fork gets no token and so no status, which leaves this job to be the gate.
    - if: $CI_MERGE_REQUEST_IID
      variables:
        FUSEWATCH_FAIL_ON: regressed
  script:
    - fusewatch pr --fail-on "$FUSEWATCH_FAIL_ON" --output fusewatch-result.json
  artifacts:
    expose_as: Fusewatch result
    paths: [fusewatch-result.md, fusewatch-result.json]
    when: always

fusewatch-comment:
  extends: .fusewatch-writing
  interruptible: true
  needs:
    - job: fusewatch-measure
      artifacts: false
  environment:
    name: fusewatch/comment
    action: verify
  rules:
    # Also after a job that failed or timed out, so that the note does not go on showing an earlier result.
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
      when: always
  script:
    - fusewatch artifact fusewatch-measure fusewatch-result.json
    # Add `--dashboard URL` for a link to your dashboard, and the `--zoo` of `fusewatch pr` if it has one.
    - fusewatch comment fusewatch-result.json

.fusewatch-night:
  rules:
    - if: &night $CI_PIPELINE_SCHEDULE_DESCRIPTION =~ /fusewatch/i && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

# It fails when there is a new alert. With the variable FUSEWATCH_DB, history is in that database instead.
fusewatch-nightly:
  extends: [.fusewatch-measuring, .fusewatch-night]
  resource_group: fusewatch-nightly
  variables:
    FUSEWATCH_SUMMARY: fusewatch-summary.md
  script:
    - |
      on_branch() { FUSEWATCH_GIT_TOKEN=$CI_JOB_TOKEN fusewatch history "$@" --remote "$CI_PROJECT_URL.git"; }
      if [ -z "${FUSEWATCH_DB:-}" ]; then
        # A missing history must not pass for a first night, whose yardstick would absorb every regression.
        saved=$(curl --fail --silent --show-error --retry 5 --header "JOB-TOKEN: $CI_JOB_TOKEN" \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/deployments?environment=fusewatch/history&per_page=1")
        if [ "$saved" = "[]" ] || [ "${FUSEWATCH_AFRESH:-}" = "$(date -u +%F)" ]; then
          on_branch pull
        elif ! on_branch pull --must-exist; then
          echo "On GitLab, that switch is the variable FUSEWATCH_AFRESH with today's date, $(date -u +%F)."
          exit 1
        fi
      fi
    - |
      # A job that times out uploads nothing, so the night stops a tenth short. `current` would be the
      # runtime that came with Fusewatch, and not what this repository builds.
      left=$((CI_JOB_TIMEOUT * 9 / 10 - $(date +%s) + $(date -d "$CI_JOB_STARTED_AT" +%s)))
      status=0
      timeout --foreground --kill-after 60 $((left > 0 ? left : 1)) fusewatch nightly --build git:HEAD || status=$?
      [ -n "${FUSEWATCH_DB:-}" ] || on_branch pack -o fusewatch-pack.jsonl
      fusewatch alerts list
      exit "$status"
  artifacts:
    paths: [fusewatch-pack.jsonl, fusewatch-summary.md]
    when: always

.fusewatch-history:
  extends: .fusewatch-writing
  environment:
    name: fusewatch/history
    action: verify
  before_script:
    - !reference [.fusewatch-writing, before_script]
    - |
      on_branch() {
        [ -n "${FUSEWATCH_DB:-}" ] ||
          FUSEWATCH_GIT_TOKEN=$FUSEWATCH_GITLAB_TOKEN fusewatch history "$@" --remote "$CI_PROJECT_URL.git"
      }
#% if pages
  # The site takes the place of any that the project has, and can be public even if the project is not.
  pages:
    publish: fusewatch-site
  artifacts:
    paths: [fusewatch-site]
    expire_in: 1 day

.fusewatch-publish:
  script:
    - on_branch pull --must-exist
    - rm -rf "$CI_PROJECT_DIR/fusewatch-site"
    # Add `--logs` to publish the workers' logs too.
    - fusewatch publish "$CI_PROJECT_DIR/fusewatch-site"
#% endif

fusewatch-save:
  extends: .fusewatch-history
  needs:
    - job: fusewatch-nightly
      artifacts: false
  rules:
    # Also after an alert or a time-out.
    - if: *night
      when: always
  script:
    - |
      if [ -z "${FUSEWATCH_DB:-}" ]; then
        fusewatch artifact fusewatch-nightly fusewatch-pack.jsonl
        on_branch push fusewatch-pack.jsonl
        # The deployment tells later nights that there is a history to go on from.
        branch=$(git ls-remote "$CI_REPOSITORY_URL" refs/heads/fusewatch-history)
        [ -z "$branch" ] || curl --fail --silent --show-error --retry 5 --output /dev/null \
          --header "JOB-TOKEN: $CI_JOB_TOKEN" --data "environment=fusewatch/history&status=success&tag=false" \
          --data "sha=$CI_COMMIT_SHA" --data-urlencode "ref=$CI_COMMIT_BRANCH" \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/deployments"
      fi
#% if pages
    - !reference [.fusewatch-publish, script]
#% endif

# Run it from the latest night's pipeline, with the id of an alert or group as FUSEWATCH_ALERT. FUSEWATCH_TRIAGE
# is `ack` or `dismiss`, and FUSEWATCH_NOTE says what is known.
fusewatch-triage:
  extends: .fusewatch-history
  needs: []
  rules:
    - if: *night
      when: manual
      allow_failure: true
  script:
    - |
      if [ -z "${FUSEWATCH_ALERT:-}" ]; then
        echo "Run this job with the variable FUSEWATCH_ALERT, the id of an alert or of a group."
        exit 1
      fi
      on_branch pull --must-exist
      fusewatch alerts "${FUSEWATCH_TRIAGE:-ack}" ${FUSEWATCH_NOTE:+--note "$FUSEWATCH_NOTE"} -- "$FUSEWATCH_ALERT"
      on_branch push
#% if pages
    - !reference [.fusewatch-publish, script]
#% endif
