# One image for every service. From the checkout: docker build -f deploy/Dockerfile -t headrace .
# Any image of Debian's family that has `python`, 3.11 or later, with venv.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
# Such as "[s3,postgres]".
ARG EXTRAS=""
WORKDIR /source
COPY requirements.txt ./
RUN python -m venv /opt/headrace \
 && /opt/headrace/bin/pip install --no-cache-dir -r requirements.txt
COPY README.md pyproject.toml ./
COPY events events
COPY schemas schemas
COPY sdk sdk
COPY services services
RUN /opt/headrace/bin/pip install --no-cache-dir -c requirements.txt ".${EXTRAS}"

FROM ${BASE}
# Debian keeps only a package's latest version, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home --no-log-init headrace
COPY --from=build /opt/headrace /opt/headrace
ENV PATH="/opt/headrace/bin:${PATH}"
# Caches and tasks write here and in /tmp, so all else can be read-only.
ENV HOME=/home/headrace
WORKDIR /home/headrace
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8080
# tini reaps what tasks orphan, and gives SIGTERM to the service alone, so that a runner drains.
ENTRYPOINT ["tini", "-s", "--", "headrace"]
CMD ["--help"]
