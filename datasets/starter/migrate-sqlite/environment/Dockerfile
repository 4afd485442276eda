FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY schema-v1.sql schema-v2.sql sample.sql ./
RUN cat schema-v1.sql sample.sql \
    | python3 -c 'import sqlite3, sys; sqlite3.connect("sample.db").executescript(sys.stdin.read())' \
    && rm sample.sql
