#!/usr/bin/env bash
# Builds static binaries of bullgo-worker, and their checksums.
#
#   scripts/dist.sh VERSION
#
# DIST is the folder (default dist). PLATFORMS lists OS/ARCH pairs.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:?usage: scripts/dist.sh VERSION}
dist=${DIST:-dist}
read -ra platforms <<<"${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"

mkdir -p "$dist"
names=()
for platform in "${platforms[@]}"; do
  name=bullgo-worker-${platform/\//-}
  echo "==> building $dist/$name $version" >&2
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$dist/$name" ./cmd/bullgo-worker
  names+=("$name")
done

cd "$dist"
if command -v sha256sum >/dev/null; then
  sha256sum "${names[@]}"
else
  shasum -a 256 "${names[@]}"
fi >SHA256SUMS
