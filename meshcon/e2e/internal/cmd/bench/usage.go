package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// A usage is what processes have spent, and what they hold.
type usage struct {
	cpu      time.Duration // user and system
	resident int64         // bytes
}

// usageOf sums over the processes and their descendants.
func usageOf(processes ...*lab.Process) (sum usage) {
	const tick = 10 * time.Millisecond
	// The fields of /proc/PID/stat that follow the name.
	const parent, userTicks, systemTicks, residentPages = 1, 11, 12, 21

	own, children := map[int64]usage{}, map[int64][]int64{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // it has just ended
		}
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		pid := number(filepath.Base(filepath.Dir(file)))
		own[pid] = usage{
			cpu:      time.Duration(number(fields[userTicks])+number(fields[systemTicks])) * tick,
			resident: number(fields[residentPages]) * int64(os.Getpagesize()),
		}
		children[number(fields[parent])] = append(children[number(fields[parent])], pid)
	}
	var add func(pid int64)
	add = func(pid int64) {
		sum.cpu, sum.resident = sum.cpu+own[pid].cpu, sum.resident+own[pid].resident
		for _, child := range children[pid] {
			add(child)
		}
	}
	for _, p := range processes {
		add(int64(p.PID()))
	}
	return sum
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // a program wrote it
	return n
}

func describeMachine(b *bench) string {
	cpuInfo, err := os.ReadFile("/proc/cpuinfo")
	b.Must(err)
	_, model, _ := strings.Cut(string(cpuInfo), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	kernel, err := os.ReadFile("/proc/sys/kernel/osrelease")
	b.Must(err)
	proxy, _, _ := strings.Cut(b.Command("haproxy", "-v").Output(), " - ")
	ssh := b.Command("ssh", "-V")
	ssh.Output()
	return fmt.Sprintf("%d cores of %s, Linux %s, %s, %s, %s.\n%d rounds of %v, or %d on loopback. Each cell is a median, with the lowest and the highest.",
		runtime.NumCPU(), model, strings.TrimSpace(string(kernel)), runtime.Version(), proxy, strings.TrimSpace(ssh.Log()), b.rounds, b.duration, b.loopbackRounds)
}
