#% if action
      - uses: <% action %>
#% else
#% if not url
      - name: Check the repository variable FUSEWATCH_SOURCE
        shell: bash
        env:
          SOURCE: ${{ vars.FUSEWATCH_SOURCE }}
        run: |
          # Given a bare name, pip would install whichever package has that name.
          if [[ ! "$SOURCE" =~ ^[a-z+]+:// ]]; then
            echo "::error::Set the repository variable FUSEWATCH_SOURCE to the URL of Fusewatch," \
              "as git+https://HOST/PATH@REF or https://HOST/FILE.whl. Pull requests from forks get no" \
              "variables: for those, delete the workflows and run 'fusewatch init --source URL'."
            exit 1
          fi
#% endif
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
          SOURCE: <% url or "${{ vars.FUSEWATCH_SOURCE }}" %>
        run: |
          folder=$(mktemp -d "$RUNNER_TEMP/fusewatch.XXXXXX")
          "$UV" venv --quiet --no-config --no-project --managed-python --python 3.12 "$folder/venv"
          "$folder/venv/bin/python" -I -m ensurepip > /dev/null
          "$folder/venv/bin/python" -I -m pip install --quiet --no-cache-dir -- "$SOURCE"
          ln -s venv/bin/fusewatch "$folder/fusewatch"
          echo "$folder" >> "$GITHUB_PATH"
#% endif
