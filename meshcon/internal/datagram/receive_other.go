//go:build !unix

package datagram

import "net"

// receive passes on a socket's datagrams until it fails.
func receive(socket *net.UDPConn, take func([]byte)) error {
	buffer := make([]byte, readSize)
	for {
		n, err := socket.Read(buffer)
		if err != nil {
			return err
		}
		take(buffer[:n])
	}
}
