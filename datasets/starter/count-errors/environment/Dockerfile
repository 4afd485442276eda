FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
RUN for n in $(seq 1 120); do \
        case $((n * n % 13)) in \
            1) echo "ERROR request $n failed" ;; \
            4) echo "WARN request $n was slow" ;; \
            *) echo "INFO request $n served" ;; \
        esac; \
    done >server.log
