FROM rust:1.95 AS build
WORKDIR /src
COPY . .
# Given this way, the flag reaches only the final link, and spares the procedural macros,
# which cannot be static.
RUN cargo rustc --release --locked --bin podtailor -- -C target-feature=+crt-static \
    && cp target/release/podtailor /podtailor

FROM scratch
LABEL org.opencontainers.image.title=podtailor org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /podtailor /podtailor
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/podtailor"]
CMD ["serve"]
