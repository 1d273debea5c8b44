//go:build !linux

package congestion

func preferBBR(uintptr) {}
