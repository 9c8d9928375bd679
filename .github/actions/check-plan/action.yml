name: Check porta.plan
description: Installs porta, fails if porta.plan is stale, and puts what a pull request gains in the job's summary
inputs:
  directory:
    description: Where porta.toml and porta.plan lie
    default: .
runs:
  using: composite
  steps:
    - id: version
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH/../../.."
        echo "source=$PWD" >> "$GITHUB_OUTPUT"
        echo "key=$(find Cargo.* compiler grammar presets shim -type f | sort | git hash-object --stdin-paths | git hash-object --stdin)" >> "$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/porta
        key: porta-${{ runner.os }}-${{ runner.arch }}-${{ steps.version.outputs.key }}
    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        SOURCE: ${{ steps.version.outputs.source }}
      run: cargo install --locked --path "$SOURCE" --root "$RUNNER_TEMP/porta"
    - shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        BASE: ${{ github.event.pull_request.base.sha }}
      run: |
        echo "$RUNNER_TEMP/porta/bin" >> "$GITHUB_PATH"
        PATH=$RUNNER_TEMP/porta/bin:$PATH "$GITHUB_ACTION_PATH/check.sh"
