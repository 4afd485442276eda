FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY FORMAT.md sample.hex sample.json ./
RUN python3 -c 'import sys; sys.stdout.buffer.write(bytes.fromhex(sys.stdin.read()))' \
    <sample.hex >sample.jrnl && rm sample.hex
