# The nightly's image. Build it in your lab's folder, with a Linux `factory` binary and .dockerignore copied there.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home runner
COPY --chown=runner . /home/runner/lab
USER runner
WORKDIR /home/runner/lab
ENTRYPOINT ["./factory"]
