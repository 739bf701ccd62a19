# For a tag such as v0.2.0, builds the wheels and the npm package, tries each, and attaches them to a draft release.
# Nothing goes to a registry.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # On Linux it builds in a container with an old glibc. pyproject.toml gives the profile and --locked.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ runner.arch == 'ARM64' && 'aarch64' || 'x86_64' }}
          manylinux: ${{ runner.os == 'Linux' && '2_28' || 'off' }}
          args: --out dist
      - name: Try the wheel
        run: |
          python3 -m pip install --quiet dist/*.whl --requirement examples/python/requirements.txt
          version=$(spendgate --version)
          if [[ $version != "spendgate ${GITHUB_REF_NAME#v}" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and the wheel is of $version. Set the version in Cargo.toml."
            exit 1
          fi
          python3 -c 'import spendgate'
          # The project's set-up only builds the Rust example.
          rm spendgate.toml
          spendgate gate refund-openai refund-anthropic
          # A gate that cannot fail would pass the line above too.
          prompt=$(cat examples/system_prompt.txt)
          printf '%s\n' "$prompt" "$prompt" "$prompt" >examples/system_prompt.txt
          status=0
          spendgate gate refund-openai || status=$?
          test "$status" = 1
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ runner.os }}-${{ runner.arch }}
          path: dist/*.whl
          if-no-files-found: error

  npm:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: "24"
      - name: Pack and try the package
        run: |
          package=$(npm pack --silent ./clients/node)
          if [[ $package != "spendgate-${GITHUB_REF_NAME#v}.tgz" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and the package is $package. Set the version in clients/node/package.json."
            exit 1
          fi
          npm install --prefix "$RUNNER_TEMP/trial" --no-audit --no-fund "$PWD/$package"
          cd "$RUNNER_TEMP/trial"
          node --input-type=module --eval 'import { wrapTool } from "spendgate"'
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: spendgate-*.tgz
          if-no-files-found: error

  release:
    needs: [wheel, npm]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.whl ./*.tgz SHA256SUMS
