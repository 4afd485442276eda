FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY history.py quote.py /tmp/build/
RUN python3 -B /tmp/build/history.py && rm -r /tmp/build
