//go:build unix && !linux

package app

func choosePortLate(int) {}
