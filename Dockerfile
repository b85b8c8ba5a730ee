FROM rust:1.95 AS build
WORKDIR /src
# The dependencies get a layer of their own, which an edit of the source does not rebuild. They are
# built for an empty program, since with LTO cargo would build them differently for a library.
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
RUN mkdir src && touch src/lib.rs && echo 'fn main() {}' >src/main.rs \
    && cargo build --profile dist --locked --bin podtailor \
    && cargo clean --profile dist --package podtailor && rm -r src
COPY src src
# Given this way, the flags reach only the final link, and spare the procedural macros,
# which cannot be static. Packed relocations save 0.7 MB of image and of memory, and need glibc 2.36.
RUN cargo rustc --profile dist --locked --bin podtailor -- \
    -C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs \
    -C link-arg=-T.cargo/features-apart.ld \
    && cp target/dist/podtailor /podtailor

FROM scratch
LABEL org.opencontainers.image.title=podtailor org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /podtailor /podtailor
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/podtailor"]
CMD ["serve"]
