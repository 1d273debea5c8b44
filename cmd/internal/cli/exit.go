package cli

import "fmt"

// Usagef formats an error that ends the program with status 2, wrong usage.
// Any other error from a command ends it with status 1.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// WithStatus makes err end the program with status, and not with 1.
func WithStatus(status int, err error) error { return statusError{err, status} }

type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// Exit returns an error that ends the program with status and prints nothing,
// for a command that has already said what went wrong. Exit(0) is nil.
func Exit(status int) error {
	if status == 0 {
		return nil
	}
	return exitError(status)
}

type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }
