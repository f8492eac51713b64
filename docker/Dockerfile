# Build it with `make docker`. The base needs micromamba on its PATH, and a shell.
ARG BASE_IMAGE=docker.io/mambaorg/micromamba:2
FROM ${BASE_IMAGE}
USER root

# The environment comes first, so that a change of the source does not rebuild it.
COPY environment.yml /tmp/
RUN sed '/# Building and checking/q' /tmp/environment.yml > /tmp/runtime.yml \
    && printf '  - pip\n  - setuptools\n' >> /tmp/runtime.yml \
    && micromamba env create --yes --quiet --prefix /opt/geobayes --file /tmp/runtime.yml \
    && micromamba clean --yes --quiet --all --force-pkgs-dirs \
    && echo 'geobayes:x:10001:10001::/tmp:/bin/sh' >> /etc/passwd \
    && echo 'geobayes:x:10001:' >> /etc/group

ENV PATH=/opt/geobayes/bin:/usr/local/bin:/usr/bin:/bin XDG_CACHE_HOME=/opt/cache HOME=/tmp

# The cache is open to all, because `docker run --user` can name anyone.
COPY . /tmp/source
RUN python -m pip install --quiet --no-deps --no-build-isolation --no-cache-dir /tmp/source \
    && python /tmp/source/scripts/compile_forms.py \
    && python -c 'import matplotlib.font_manager' \
    && chmod -R a+rwX /opt/cache \
    && rm -rf /tmp/source /tmp/*.yml /tmp/.config \
    && install -d -o geobayes -g geobayes /work

USER geobayes
WORKDIR /work
ENTRYPOINT []
CMD ["icesheet-inverse", "--help"]
