FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY engine engine
COPY connectors connectors
RUN pip install --no-cache-dir '.[fast,serve]'
COPY config config
COPY examples examples
# Compiled kernels go where any --user can write. Mount a volume here to keep them.
ENV NUMBA_CACHE_DIR=/tmp
ENTRYPOINT ["urnstream"]
