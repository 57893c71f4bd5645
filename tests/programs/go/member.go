package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"
)

const (
	heartbeatInterval = 300 * time.Millisecond
	commitInterval    = 200 * time.Millisecond
)

// untilDismissed gives a context that ends with standard input.
func untilDismissed() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		cancel(err)
	}()
	return ctx
}

func (o options) session() time.Duration {
	return time.Duration(o.sessionMs) * time.Millisecond
}

// report prints one event of a group's member, in one write.
func (o options) report(words ...any) {
	fmt.Println(append([]any{o.name}, words...)...)
}
