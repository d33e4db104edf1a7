FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY engine engine
COPY connectors connectors
RUN pip install --no-cache-dir '.[s3,serve]'
COPY config config
COPY examples examples
ENV NUMBA_CACHE_DIR=/cache
# The replay compiles the usual kernels into the image. Other settings, or another model of
# processor, compile once more, so mount a volume at /cache to keep those. Any --user may write.
RUN useradd --uid 10001 --create-home urnstream \
    && install -d -o urnstream /data \
    && urnstream replay -c config/flights.toml --quotes -o /tmp/warm/rows.jsonl --state /tmp/warm/state \
    && urnstream predict /tmp/warm/state >/dev/null \
    && rm -r /tmp/warm \
    && chmod -R a+rwX /cache \
    && chown urnstream /app
USER 10001
ENTRYPOINT ["urnstream"]
