FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
RUN mkdir -p site/cache site/pages backups \
    && echo "<h1>Welcome</h1>" | tee site/pages/index.html >site/cache/index.html \
    && echo "title = Shop" >site/.settings
