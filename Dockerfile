FROM rust:1.95 AS build
WORKDIR /src
# The dependencies get a layer of their own, which an edit of the source does not rebuild. They are
# built for an empty program, since with LTO cargo would build them differently for a library.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs && echo 'fn main() {}' >src/main.rs \
    && cargo build --release --locked --bin podtailor \
    && cargo clean --release --package podtailor && rm -r src
COPY src src
# Given this way, the flag reaches only the final link, and spares the procedural macros, which cannot be static.
RUN cargo rustc --release --locked --bin podtailor -- -C target-feature=+crt-static \
    && cp target/release/podtailor /podtailor

FROM scratch
LABEL org.opencontainers.image.title=podtailor org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /podtailor /podtailor
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8443 8444 8080
ENTRYPOINT ["/podtailor"]
CMD ["serve"]
