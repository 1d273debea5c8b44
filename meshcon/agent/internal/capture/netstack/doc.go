// Package netstack turns the packets of a TUN device into connections and datagrams, with gVisor's TCP/IP stack. It is for Linux.
package netstack
