FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package millrace && packaging/rootfs target/release/millrace /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/bin
USER 65532:65532
ENTRYPOINT ["/bin/millrace"]
