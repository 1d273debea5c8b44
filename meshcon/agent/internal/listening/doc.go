// Package listening asks the kernel which ports are open, without connecting to them.
package listening
