# Build from the root of the repository:
#   docker build -f example-ledger/deploy/Dockerfile -t example-ledger:1 .
FROM golang:1.26 AS build
WORKDIR /src
# go.work builds the ledger with the library beside it.
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -o /out/example-ledger ./example-ledger && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/example-ledger /example-ledger
# Without LEDGER_DB the books are a SQLite file here. The volume outlives the
# container, except with --rm; name it (-v books:/data) to use it again.
COPY --from=build --chown=65532:65532 /out/data /data
VOLUME /data
WORKDIR /data
USER 65532:65532
EXPOSE 8080 8081 8082
ENTRYPOINT ["/example-ledger", "-http=:8080", "-grpc=:8081", "-admin=:8082"]
