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
      shell: bash
      # What the job has already installed is left alone. PyPI's torch for Linux is the CUDA build.
      run: |
        has() { python -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"; }
        has torch || python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
        command -v fidelity >/dev/null || python -m pip install "$GITHUB_ACTION_PATH"
    - uses: actions/cache/restore@v5
      id: cache
      with:
        path: ${{ runner.temp }}/fidelity-cache
        key: ${{ inputs.artifact }}-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.artifact }}-${{ runner.os }}-
    - name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
        FIDELITY_CACHE: ${{ runner.temp }}/fidelity-cache
      run: |
        out="$RUNNER_TEMP/fidelity" status=0
        rm -rf "$out" && mkdir -p "$out"
        python -c 'import os, shlex, subprocess, sys; sys.exit(subprocess.call(sys.argv[1:] + shlex.split(os.environ["ARGS"])))' \
          fidelity check --markdown "$out/summary.md" --junit "$out/junit.xml" --json "$out/run.json" || status=$?
        [ ! -f "$out/summary.md" ] || cat "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
        [ ! -d failures ] || cp -R failures "$out"
        ledger=$(python -c 'import argparse, os, shlex; p = argparse.ArgumentParser(); p.add_argument("--ledger", default=""); print(p.parse_known_args(shlex.split(os.environ["ARGS"]))[0].ledger)')
        [ "$status" -gt 1 ] || fidelity report --out "$out/site" ${ledger:+--ledger "$ledger"} "$out/run.json"
        exit "$status"
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() }}
      with:
        path: ${{ runner.temp }}/fidelity-cache
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/fidelity
