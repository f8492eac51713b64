#!/bin/sh
# Builds the image with Docker, Podman or Buildah. BASE_IMAGE and IMAGE name the base and the
# result, and BUILD_OPTIONS holds further words for the builder.
set -eu
cd "$(dirname "$0")/.."

for builder in docker podman buildah; do
    if "$builder" info >/dev/null 2>&1; then
        exec "$builder" build --file docker/Dockerfile --tag "${IMAGE:-geobayes}" \
            ${BASE_IMAGE:+--build-arg "BASE_IMAGE=$BASE_IMAGE"} ${BUILD_OPTIONS:-} .
    fi
done
echo "No Docker engine, Podman or Buildah is working here. Install or start one." >&2
exit 1
