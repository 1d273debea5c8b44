package agentcmd

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheProbeIsLoggedOnlyWhenAFailureIsNews(t *testing.T) {
	for steps, want := range map[string]string{
		"fail start pass wait":           "",
		"fail start stop wait":           "",
		"fail start pass stop fail":      "",
		"fail wait wait start":           "",
		"fail start wait":                "WARN",
		"fail start wait pass":           "WARN INFO",
		"start wait fail":                "WARN",
		"fail start pass fail pass info": "WARN INFO",
		"start pass call":                "",
		"info error":                     "ERROR",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			app := new(wrappedApp)
			log := slog.New(appFilter{slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelWarn}), app}).With("workload", "shop/hello")
			actions := map[string]func(){
				"start": app.starting,
				"stop":  app.stopping,
				"wait":  func() { time.Sleep(startupGrace); synctest.Wait() },
				"fail":  func() { log.Warn(appNotReady) },
				"pass":  func() { log.Info(appReady) },
				"info":  func() { log.Info("connected") },
				"call":  func() { log.Warn(loopbackAdvice + ", and may trust them") },
				"error": func() { log.Error("broken") },
			}
			for step := range strings.FieldsSeq(steps) {
				actions[step]()
			}
			if got := strings.Join(regexp.MustCompile("INFO|WARN|ERROR").FindAllString(out.String(), -1), " "); got != want {
				t.Errorf("%s: logged %q, want %q", steps, got, want)
			}
		})
	}
}
