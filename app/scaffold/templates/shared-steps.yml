#% macro read_token()
          # Git may read this repository. The token is saved nowhere, and no build gets these variables.
          READ_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: 2
          GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
          GIT_CONFIG_VALUE_0: ""
          GIT_CONFIG_KEY_1: credential.${{ github.server_url }}.helper
          GIT_CONFIG_VALUE_1: '!f() { echo username=x-access-token; echo "password=$READ_TOKEN"; }; f'
#%- endmacro

#% macro checkout()
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          # Earlier commits are built too.
          fetch-depth: 0
      - name: Let git use the checkout, which in a container is another user's
        if: ${{ job.container.id }}
        run: git config --global --add safe.directory '*'
      - name: Fetch the files in Git LFS
        env:
<% read_token() %>
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
          HEAD: ${{ github.event.pull_request.head.sha || github.sha }}
        run: |
          if command -v git-lfs > /dev/null; then
            git lfs install --local --skip-repo
            git lfs pull
            git lfs fetch origin "$HEAD" "$(git merge-base "$BASE" "$HEAD")"
          fi
#%- endmacro

#% macro driver()
      - name: Install the driver, if the database is PostgreSQL
        if: ${{ env.HISTORY_IN == 'postgres' }}
        run: |
          scripts=$(dirname "$(readlink -f "$(command -v fusewatch)")")
          "$scripts/python" -I -m pip install --quiet --no-cache-dir 'psycopg[binary]>=3.2'
#%- endmacro

#% macro history_variables()
  # History is on the branch, unless the secret FUSEWATCH_DB names a database.
  HISTORY_IN: ${{ startsWith(secrets.FUSEWATCH_DB, 'postgres') && 'postgres' || secrets.FUSEWATCH_DB && 'file' || 'branch' }}
  HISTORY_REMOTE: ${{ github.server_url }}/${{ github.repository }}.git
#%- endmacro
