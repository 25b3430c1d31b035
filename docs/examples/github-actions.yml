# Judges the finished disk, without booting it, before anything is published.
# Set the variable IMGVET_URL to where you keep the files of scripts/release.
name: image
on: [push, pull_request]
permissions:
  contents: read
jobs:
  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install imgvet
        env:
          IMGVET_URL: ${{ vars.IMGVET_URL }}
        run: |
          curl -fsS -L -O "$IMGVET_URL/imgvet-0.1.0-x86_64-linux.tar.gz" -O "$IMGVET_URL/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          tar -xf imgvet-0.1.0-x86_64-linux.tar.gz --strip-components=2 --wildcards '*/bin/imgvet'
      - name: Build the image
        run: ./build-image output/image.qcow2
      - name: Judge the image
        run: |
          mkdir -p report
          ./imgvet check output/image.qcow2 --bom bom.json \
            --output report/imgvet.json --output report/imgvet.md --output report/imgvet.html
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('report/imgvet.md') != '' }}
        run: cat report/imgvet.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: imgvet
          path: report
