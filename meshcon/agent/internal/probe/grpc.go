package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
)

// One call of grpc.health.v1 is written out here, because grpc-go would add
// several megabytes to the agent. Both of its messages have only a field 1.
const (
	healthPath  = "/grpc.health.v1.Health/Check"
	prefixSize  = 5 // a compression flag and a length precede each message
	maxReply    = 4 << 10
	serving     = 1
	codeOK      = "0"
	codeUnknown = "5"  // NOT_FOUND: no such service name
	codeMissing = "12" // UNIMPLEMENTED: no health service
)

func grpcCheck(dialer *app.Dialer, addr, service string) Check {
	message := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), service)
	request := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	transport := &http.Transport{DialContext: dialer.Probe, DisableKeepAlives: true, Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return func(ctx context.Context) error {
		if err := callHealth(ctx, transport, addr, request); err != nil {
			return fmt.Errorf("gRPC health check of %s: %w", addr, err)
		}
		return nil
	}
}

func callHealth(ctx context.Context, transport http.RoundTripper, addr string, request []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+healthPath, bytes.NewReader(request))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {"meshcon-probe"}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return err
	}
	switch code := cmp.Or(resp.Trailer.Get("Grpc-Status"), resp.Header.Get("Grpc-Status")); code {
	case codeOK:
		return judgeReply(reply)
	case codeUnknown:
		return errors.New("the app does not know that service name: correct the path of --probe")
	case codeMissing:
		return errors.New("the app has no grpc.health.v1.Health service: register one, or probe with tcp://")
	case "":
		return fmt.Errorf("the answer (HTTP %d) is not gRPC", resp.StatusCode)
	default:
		return fmt.Errorf("status code %.3q", code)
	}
}

func judgeReply(reply []byte) error {
	malformed := errors.New("the reply is malformed")
	if len(reply) < prefixSize || reply[0] != 0 || int(binary.BigEndian.Uint32(reply[1:])) != len(reply)-prefixSize {
		return malformed
	}
	var status uint64
	for fields := reply[prefixSize:]; len(fields) > 0; {
		number, kind, size := protowire.ConsumeField(fields)
		if size < 0 {
			return malformed
		}
		if number == 1 && kind == protowire.VarintType {
			_, _, tagSize := protowire.ConsumeTag(fields)
			status, _ = protowire.ConsumeVarint(fields[tagSize:])
		}
		fields = fields[size:]
	}
	if int32(status) != serving { // an enum has 32 bits
		return errors.New("the app is not SERVING")
	}
	return nil
}
