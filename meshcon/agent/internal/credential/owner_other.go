//go:build !unix

package credential

import "os"

func giveToFolder(*os.File, string) error { return nil }
