# From the project's root: docker build -f deploy/container/Dockerfile -t csac-gateway:0.1.0 .
FROM python:3.14-slim AS build
COPY . /src
RUN python -m venv /opt/csac-gateway && /opt/csac-gateway/bin/pip install --no-cache-dir /src

# With `--target train -t csac-train:0.1.0`: an image for retraining, away from the edge.
FROM build AS train
ENV PATH=/opt/csac-gateway/bin:$PATH
RUN pip install --no-cache-dir torch --index-url https://download.pytorch.org/whl/cpu \
    && pip install --no-cache-dir "/src[train]"
ENV NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
ENTRYPOINT ["csac-train"]

FROM python:3.14-slim
COPY --from=build /opt/csac-gateway /opt/csac-gateway
# Kernels for a generic processor are still valid on a node unlike the machine that built them.
ENV PATH=/opt/csac-gateway/bin:$PATH NUMBA_CPU_NAME=generic
RUN csac-gateway compile && install -d -o 10001 -g 10001 -m 0700 /var/lib/csac-gateway
USER 10001:10001
EXPOSE 9464
# For `receive`: its metrics, and an uplink on port 5590. Publish quic:// as UDP: -p 5590:5590/udp.
EXPOSE 9465 5590/udp 5590/tcp
ENTRYPOINT ["csac-gateway"]
CMD ["run", "/etc/csac-gateway/gateway.toml"]
