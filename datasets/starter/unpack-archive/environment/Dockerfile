FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
RUN mkdir site \
    && echo "<h1>Welcome</h1>" >index.html \
    && echo "h1 { color: navy; }" >style.css \
    && tar -czf site.tar.gz --remove-files index.html style.css
