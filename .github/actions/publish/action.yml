name: Publish the gate's results
description: Show the summary, and upload the JUnit file, the site and any failing cases.

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        [ -f build/summary.md ] || exit 0
        cat build/summary.md >> "$GITHUB_STEP_SUMMARY"
        .venv/bin/fidelity report --out build/site build/run.json
    - uses: actions/upload-artifact@v4
      if: ${{ !cancelled() }}
      with:
        name: fidelity-${{ github.job }}
        path: |
          build/
          failures/
