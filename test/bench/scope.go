package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
)

// A scope is as much of a testing.TB as package testenv uses, for a program
// that is not a test.
type scope struct {
	testing.TB
	ctx      context.Context
	cleanups []func()
	failed   atomic.Bool
}

// within runs f and then its cleanups, and reports whether it did not fail.
func within(ctx context.Context, f func(testing.TB)) bool {
	s := &scope{ctx: ctx}
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(s)
	}()
	<-done
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return !s.Failed()
}

func (s *scope) Helper()                  {}
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) Failed() bool             { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
}

func (s *scope) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed.Store(true)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Fatal(args ...any)                { s.Fatalf("%s", fmt.Sprint(args...)) }
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

// nested runs f and its cleanups, and ends t if it fails.
func nested(t testing.TB, f func(testing.TB)) {
	if !within(t.Context(), f) {
		t.Fatal("stopped")
	}
}
