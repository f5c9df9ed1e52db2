package main

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnEchoIsNoSecondSignal(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		signals, second := make(chan os.Signal), make(chan os.Signal, 1)
		go func() { second <- secondSignal(signals, syscall.SIGTERM) }()
		signals <- syscall.SIGTERM
		time.Sleep(echoWindow)
		if synctest.Wait(); len(second) > 0 {
			t.Fatal("the echo was taken for a second signal")
		}
		signals <- syscall.SIGTERM
		if got := <-second; got != syscall.SIGTERM {
			t.Errorf("got %v", got)
		}
	})
}
