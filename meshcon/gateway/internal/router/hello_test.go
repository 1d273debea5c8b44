package router

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"
)

func TestNoByteThatComesWithAHelloIsLost(t *testing.T) {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: "db.shop"}).HandshakeContext(t.Context()) //nolint:errcheck // It is never answered.
	_, record, err := peekHello(server)
	if err != nil {
		t.Fatal(err)
	}
	for _, size := range []int{0, 1, 100_000} {
		early := make([]byte, size)
		rand.Read(early)
		sent := slices.Concat(record, early)
		conn := bytes.NewReader(sent)
		hello, peeked, err := peekHello(conn)
		rest, _ := io.ReadAll(conn) // from memory
		if err != nil || hello.ServerName != "db.shop" || !bytes.Equal(slices.Concat(peeked, rest), sent) {
			t.Errorf("with %d bytes after the hello: got %q, and %d of %d bytes: %v", size, hello.ServerName, len(peeked)+len(rest), len(sent), err)
		}
	}
}
