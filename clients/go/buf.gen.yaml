version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: example.com/roundabout/internal/pb
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=example.com/roundabout/internal/pb
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=example.com/roundabout/internal/pb
