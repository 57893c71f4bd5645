// Command client drives franz-go or sarama by the command line in tests/README.md,
// with the library's name before the command.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
)

type header struct {
	Key   string  `json:"key"`
	Value *string `json:"value"`
}

type record struct {
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []header `json:"headers"`
}

type ack struct {
	Offset    int64 `json:"offset"`
	Timestamp int64 `json:"timestamp"`
}

type options struct {
	bootstrap, topic, codec, acks string
	group, name, protocol         string
	output, id                    string
	offset                        int64
	count, sessionMs, partition   int
	committed                     bool
}

// A library works on partition 0 of the topic in its options, except as a group's member.
type library interface {
	produce(records []record) ([]ack, error)
	consume() ([]record, error)
	offsets(times []int64) ([]int64, error)
	member(dismissal context.Context) error
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: client franz-go|sarama COMMAND --NAME=VALUE")
	}
	name, command := args[0], args[1]

	var o options
	flag.StringVar(&o.bootstrap, "bootstrap", "", "the broker's HOST:PORT")
	flag.StringVar(&o.topic, "topic", "", "the topic")
	flag.StringVar(&o.codec, "codec", "", "none, gzip, snappy, lz4 or zstd")
	flag.StringVar(&o.acks, "acks", "", "0, 1 or all")
	flag.Int64Var(&o.offset, "offset", 0, "the first offset to read")
	flag.IntVar(&o.count, "count", 0, "how many records to read")
	flag.StringVar(&o.group, "group", "", "the group to join")
	flag.StringVar(&o.name, "name", "", "the member's client id, which starts each of its events")
	flag.StringVar(&o.protocol, "protocol", "", "eager, cooperative or consumer")
	flag.IntVar(&o.sessionMs, "session-ms", 0, "a classic member's session timeout")
	flag.IntVar(&o.partition, "partition", 0, "the partition to read")
	flag.BoolVar(&o.committed, "committed", false, "read only what is committed")
	flag.StringVar(&o.output, "output", "", "the topic to copy to")
	flag.StringVar(&o.id, "id", "", "the transactional id")
	if err := flag.CommandLine.Parse(args[2:]); err != nil {
		return err
	}

	lib, ok := map[string]library{"franz-go": franzGo{o}, "sarama": saramaGo{o}}[name]
	if !ok {
		return fmt.Errorf("unknown library %q", name)
	}
	switch command {
	case "produce":
		return filter(lib.produce)
	case "consume":
		return emit(lib.consume())
	case "offsets":
		return filter(lib.offsets)
	case "member":
		return lib.member(untilDismissed())
	case "copy":
		if franz, ok := lib.(franzGo); ok {
			return franz.copy()
		}
	case "login":
		if _, ok := lib.(franzGo); ok {
			return serveErrands()
		}
	}
	return fmt.Errorf("unknown command %q", command)
}

// filter passes the JSON on standard input through f to standard output.
func filter[In, Out any](f func(In) (Out, error)) error {
	var input In
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		return err
	}
	return emit(f(input))
}

func emit(result any, err error) error {
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// toBytes and toText keep null and empty apart.
func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	return new(string(bytes))
}
