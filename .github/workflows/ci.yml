name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  # Debian with Rust, which is what .ci/run expects.
  BUILD_IMAGE: rust:1.95-trixie

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Lint, and run every tier
        # Privileged, and with a volume, for the cluster tier's own Docker.
        run: |
          docker run --rm --privileged --volume /root/.cache --workdir /src \
            --volume "$PWD:/checkout:ro" \
            --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro" \
            "$BUILD_IMAGE" sh -ec 'cp -R /checkout/. . && rustup component add clippy rustfmt && .ci/run'

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
      packages: write
    env:
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the tools for arm64, and log in
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          : "${REPOSITORY:?set the variable IMAGE_REPOSITORY to HOST/OWNER/nigari}"
          sudo apt-get update
          sudo apt-get install --yes crossbuild-essential-arm64 qemu-user-static binfmt-support
          rustup default stable
          rustup target add aarch64-unknown-linux-gnu
          printf %s "$REGISTRY_PASSWORD" |
            docker login "${REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin
      - name: Build and push the release
        run: cargo xtask release --repository "$REPOSITORY" --tag "$GITHUB_REF_NAME" --push
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
