name: Fusewatch
description: >-
  Puts the `fusewatch` command on the PATH, in an environment of its own.
  The job's Python and runtime stay as they are.
runs:
  using: composite
  steps:
    # uv's Python runs from any folder and on any Linux, so also on your own runner and in a container.
    - id: fusewatch-uv
      uses: astral-sh/setup-uv@v7
      with:
        version: latest
        enable-cache: false
        ignore-empty-workdir: true
        # An Enterprise Server's token means nothing to github.com, where uv comes from.
        github-token: ${{ github.server_url == 'https://github.com' && github.token || '' }}
    - name: Install Fusewatch, apart from the job's own Python
      shell: bash
      env:
        UV: ${{ steps.fusewatch-uv.outputs.uv-path }}
        SOURCE: ${{ github.action_path }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/fusewatch.XXXXXX")
        "$UV" venv --quiet --no-config --no-project --managed-python --python 3.12 "$folder/venv"
        "$folder/venv/bin/python" -I -m ensurepip > /dev/null
        "$folder/venv/bin/python" -I -m pip install --quiet --no-cache-dir -- "$SOURCE"
        ln -s venv/bin/fusewatch "$folder/fusewatch"
        echo "$folder" >> "$GITHUB_PATH"
