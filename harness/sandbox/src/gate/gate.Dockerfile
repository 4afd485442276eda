FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends dnsmasq-base nftables \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 53053 resolver
COPY gate.sh /gate.sh
