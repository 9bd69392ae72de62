# Any Debian-like image with Python 3.11 or later and its venv module will do as the base.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /source/
COPY rls_service /source/rls_service
RUN python3 -m venv /opt/rls-service && /opt/rls-service/bin/pip install --no-cache-dir /source

FROM ${BASE}
COPY --from=build /opt/rls-service /opt/rls-service
COPY config/container/serve.toml /etc/rls-service/serve.toml
COPY config/container/entrypoint.sh /usr/local/bin/entrypoint
RUN useradd --uid 5750 --user-group --home-dir /state rls && install -d -o rls -g rls -m 700 /state

# Compiled code suits one processor model, so it is cached in the volume and not built into the image.
# The keys let the health check, and commands run with `docker exec`, reach the server.
ENV PATH=/opt/rls-service/bin:$PATH \
    NUMBA_CACHE_DIR=/state/compiled \
    RLS_SERVICE_KEY=/state/keys/writer.key_secret \
    RLS_SERVICE_SERVER_KEY=/state/keys/server.key
USER 5750:5750
VOLUME /state
EXPOSE 5750 5751
HEALTHCHECK --interval=30s --timeout=20s --start-period=120s CMD ["rls-service", "health"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
