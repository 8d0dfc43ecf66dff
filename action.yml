name: sparx-fidelity
description: Run `fidelity check`, write its summary, and upload its site and any failing cases.

inputs:
  args:
    description: Further options of `fidelity check`, quoted as in a shell.
    default: ""
  working-directory:
    description: The project's folder.
    default: .
  artifact:
    description: The upload's name, which must differ between the jobs of a matrix.
    default: fidelity-${{ github.job }}

runs:
  using: composite
  steps:
    - name: Install
      id: install
      shell: bash
      # The job's own frameworks are what is judged, so pip must fail rather than replace one.
      # PyPI's torch for Linux is the CUDA build.
      run: |
        kept="$RUNNER_TEMP/fidelity-kept.txt"
        frameworks() { python -m pip list --format freeze | { grep -iE '^(jax|jaxlib|flax|torch|numpy)==' || true; }; }
        mkdir -p "$RUNNER_TEMP" && frameworks >"$kept"
        grep -qi '^torch==' "$kept" || python -m pip install torch --constraint "$kept" --index-url https://download.pytorch.org/whl/cpu
        command -v fidelity >/dev/null || python -m pip install --constraint "$kept" "$GITHUB_ACTION_PATH"
        echo "versions=$(frameworks | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"
    - uses: actions/cache/restore@v5
      id: cache
      with:
        path: ${{ runner.temp }}/fidelity-cache
        key: ${{ inputs.artifact }}-${{ runner.os }}-${{ runner.arch }}-${{ steps.install.outputs.versions }}-${{ hashFiles('**/*.py', '**/ledger/HEAD') }}
        restore-keys: ${{ inputs.artifact }}-${{ runner.os }}-${{ runner.arch }}-${{ steps.install.outputs.versions }}-
    - name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
        FIDELITY_CACHE: ${{ runner.temp }}/fidelity-cache
      run: python "$GITHUB_ACTION_PATH/ci/action.py"
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() && steps.cache.outputs.cache-primary-key && steps.cache.outputs.cache-hit != 'true' }}
      with:
        path: ${{ runner.temp }}/fidelity-cache
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/fidelity
