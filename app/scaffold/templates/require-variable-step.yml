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
