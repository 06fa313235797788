# From the repository's root: docker build -f deploy/Dockerfile -t tidegate .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin tidegate \
    && install -D -s target/release/tidegate /out/bin/tidegate \
    && install -d -m 700 /out/lib/tidegate

# The C library and CA certificates, with no shell. A `command` upstream needs an image that has its runtime.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/tidegate /usr/local/bin/tidegate
COPY --from=build --chown=65532:65532 /out/lib/tidegate /var/lib/tidegate
# A number, so that Kubernetes can see that it is not root.
USER 65532:65532
ENV TIDEGATE_STATE=/var/lib/tidegate/state
# Every command finds tidegate.yaml here.
WORKDIR /etc/tidegate
VOLUME /var/lib/tidegate
EXPOSE 8484 8485
ENTRYPOINT ["tidegate"]
CMD ["serve"]
