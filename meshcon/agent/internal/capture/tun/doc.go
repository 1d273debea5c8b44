// Package tun makes the network device whose packets a capture reads. It is for Linux.
package tun
