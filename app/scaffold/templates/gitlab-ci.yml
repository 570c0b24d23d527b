include:
  - local: .gitlab/fusewatch.yml

# A merge request gets one pipeline with all jobs. If Fusewatch had one to itself, that alone would gate.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_OPEN_MERGE_REQUESTS
      when: never
    - when: always
