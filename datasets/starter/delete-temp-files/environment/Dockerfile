FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
RUN mkdir cache \
    && for name in index.tmp session.tmp upload.tmp index.db notes.txt tmp.conf page.tmpl; do \
        echo "contents of $name" >"cache/$name"; \
    done
