# The service: `reachbox serve` and `reachbox worker`. Under Compose, scripts see this image's programs.
# The base needs Python 3.11 or newer, pip, bash and libseccomp.
ARG BASE=python:3.13-slim
FROM ${BASE}
USER root

ARG EXTRAS=cluster,s3
COPY . /tmp/source
RUN python3 -m venv --without-pip /opt/reachbox \
 && python3 -m pip --python /opt/reachbox/bin/python install --no-cache-dir --quiet "/tmp/source[${EXTRAS}]" tzdata \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/reachbox reachbox \
 && install -d -o reachbox -g reachbox -m 700 /var/lib/reachbox /var/lib/reachbox/storage /var/cache/reachbox \
      /var/lib/reachbox/state /var/lib/reachbox/state/egress /etc/reachbox /etc/reachbox/tools \
 && install -o reachbox -g reachbox -m 600 /tmp/source/deploy/reachbox.yaml /etc/reachbox/ \
 && rm -r /tmp/source

USER reachbox
ENV PATH=/opt/reachbox/bin:$PATH \
    REACHBOX_CONFIG_DIR=/etc/reachbox REACHBOX_STATE=/var/lib/reachbox/state REACHBOX_CACHE=/var/cache/reachbox
# The proxy's environment, so that the first fetch or callback need not download it. It needs Python 3.12.
RUN python -c "import sys, reachbox.egress as egress; sys.version_info >= (3, 12) and egress.prepare()"

EXPOSE 8000
ENTRYPOINT ["reachbox"]
CMD ["serve", "--host", "0.0.0.0", "--allowed-host", "localhost"]
