# Judges the finished disk, without booting it, before anything is published.
# Set the variable IMGVET_URL to where you keep the files of scripts/release.
trigger: [main]
pool:
  vmImage: ubuntu-24.04
steps:
  - bash: |
      set -e
      curl -fsS -L -O "$IMGVET_URL/imgvet-0.1.0-x86_64-linux.tar.gz" -O "$IMGVET_URL/SHA256SUMS"
      sha256sum --check --ignore-missing SHA256SUMS
      tar -xf imgvet-0.1.0-x86_64-linux.tar.gz --strip-components=2 --wildcards '*/bin/imgvet'
    displayName: Install imgvet
  - bash: ./build-image output/image.vhd
    displayName: Build the image
  - bash: |
      mkdir -p report
      ./imgvet check output/image.vhd --bom bom.json \
        --output report/imgvet.json --output report/imgvet.xml --output report/imgvet.html
    displayName: Judge the image
  - task: PublishTestResults@2
    condition: succeededOrFailed()
    inputs:
      testResultsFormat: JUnit
      testResultsFiles: report/imgvet.xml
      testRunTitle: imgvet
  - publish: report
    artifact: imgvet
    condition: succeededOrFailed()
