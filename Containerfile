FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin stsplan

FROM debian:bookworm-slim
COPY --from=build /src/target/release/stsplan /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["stsplan"]
CMD ["controller"]
