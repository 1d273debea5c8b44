// Command client is an ordinary Go program, which knows nothing of proxies. The tests of capture build it without cgo.
//
//	client call NETWORK ADDRESS   exchange 4 MiB each way with the tests' app, and print its name
//	client echo NETWORK ADDRESS   have datagrams of each size sent back
//	client serve NAME ADDRESS     be that app, and echo datagrams
package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
)

const maxDatagram = 65507

func main() {
	commands := map[string]func(a, b string) error{"call": call, "echo": echo, "serve": serve}
	if len(os.Args) != 4 || commands[os.Args[1]] == nil {
		log.Fatal("usage: client call|echo NETWORK ADDRESS | serve NAME ADDRESS")
	}
	if err := commands[os.Args[1]](os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(30 * time.Second))
}

func call(network, address string) error {
	conn, err := dial(network, address)
	if err != nil {
		return err
	}
	name, err := app.Exchange(conn, 4<<20, 4<<20)
	fmt.Println(name)
	return err
}

func echo(network, address string) error {
	conn, err := dial(network, address)
	if err != nil {
		return err
	}
	for _, size := range []int{0, 1, 1472, 1473, 40000, maxDatagram} {
		sent, got := make([]byte, size), make([]byte, maxDatagram+1)
		_, _ = rand.Read(sent) // never fails
		if _, err := conn.Write(sent); err != nil {
			return err
		}
		if n, err := conn.Read(got); err != nil {
			return err
		} else if !bytes.Equal(got[:n], sent) {
			return fmt.Errorf("sent a datagram of %d bytes, and got another of %d", size, n)
		}
	}
	fmt.Println("echoed")
	return nil
}

func serve(name, address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go func() {
		datagram := make([]byte, maxDatagram)
		for n, from, err := socket.ReadFrom(datagram); err == nil; n, from, err = socket.ReadFrom(datagram) {
			_, _ = socket.WriteTo(datagram[:n], from) // the sender notices a loss
		}
	}()
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		log.Println("a call from", conn.RemoteAddr())
		go func() {
			defer conn.Close()
			app.Handler(name)(conn)
		}()
	}
}
