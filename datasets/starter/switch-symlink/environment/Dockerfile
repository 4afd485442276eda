FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
RUN mkdir -p releases/1.4 releases/1.5 \
    && echo 1.4 >releases/1.4/VERSION && echo 1.5 >releases/1.5/VERSION \
    && ln -s releases/1.4 current
