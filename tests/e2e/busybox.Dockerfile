FROM debian:bookworm-slim AS packages
RUN apt-get update \
    && apt-get install -y --no-install-recommends busybox-static \
    && mkdir -p /image/bin /image/tmp \
    && cp /bin/busybox /image/bin/ \
    && for name in $(busybox --list); do [ -e "/image/bin/$name" ] || ln -s busybox "/image/bin/$name"; done

FROM scratch
COPY --from=packages /image /
