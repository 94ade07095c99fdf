# Searches with a new seed each night, and fails on what the baseline lacks. Add the step to a pipeline with a schedule.
steps:
  - label: kvspec nightly
    if: build.source == "schedule"
    timeout_in_minutes: 45
    artifact_paths: kvspec-findings/*
    env:
      # A path, or a git URL such as git+https://HOST/kvspec.git@COMMIT. kvspec is not on PyPI.
      KVSPEC_SOURCE: ./third_party/kvspec
      # The release only lends its dependencies. The code under test comes from the path.
      ENGINE: vllm@0.35.0,path=.
      BASELINE: ci/kvspec-baseline.json
      SEARCH_SECONDS: "600"
    # $$ leaves a variable to the job's shell. Buildkite would fill in a single $ on upload.
    commands:
      - python3 -m venv .kvspec/venv && .kvspec/venv/bin/pip install "$$KVSPEC_SOURCE"
      - |
        status=0
        .kvspec/venv/bin/kvspec check "$$ENGINE" --time "$$SEARCH_SECONDS" --baseline "$$BASELINE" \
          --out kvspec-findings --summary .kvspec/summary.md || status=$$?
        if [ -s .kvspec/summary.md ]; then buildkite-agent annotate --context kvspec < .kvspec/summary.md; fi
        exit "$$status"
