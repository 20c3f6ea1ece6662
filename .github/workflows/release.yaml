# A tag such as v0.2.0 builds the binary and the image on each architecture, and publishes them with the chart.
# It needs the variable IMAGE, a repository with its registry, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE }}
jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and see that it runs and is this version
        run: |
          docker build --tag "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE" .
          docker run --name built "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE" --version | grep -F "${GITHUB_REF_NAME#v}"
          docker cp built:/bin/millrace "millrace-linux-$ARCHITECTURE"
      - name: Push it
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: millrace-linux-*
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Give both images one tag
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Publish the binaries and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -i "s|^  repository: millrace$|  repository: $IMAGE|" charts/millrace/values.yaml
          helm package charts/millrace --destination dist
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md dist/*
