package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	outputPartitions = 3
	abortOneIn       = 4
	// workTime bounds the pace, so that a fast host does not use up the input.
	workTime = 10 * time.Millisecond
)

// copy reads, transforms and writes in transactions, until it is killed or fenced.
func (f franzGo) copy() error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(f.bootstrap, ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
		kgo.TransactionalID(f.id),
		kgo.TransactionTimeout(time.Minute),
		kgo.DefaultProduceTopic(f.output),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(f.group),
		kgo.ConsumeTopics(f.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchMaxPartitionBytes(16<<10),
		kgo.SessionTimeout(f.session()),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestRetries(600),
	)
	if err != nil {
		return err
	}
	defer session.Close()

	err = f.transact(session)
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		fmt.Println("fenced")
		return nil
	}
	return err
}

func (f franzGo) transact(session *kgo.GroupTransactSession) error {
	ctx, orders := context.Background(), inputLines()
	// This ends a predecessor's transaction, whose pending offsets would hold up the first read.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for number := 0; ; number++ {
		records, err := f.nextRecords(ctx, session)
		if err != nil {
			return err
		}
		if err := session.Begin(); err != nil {
			return err
		}
		_, epoch, err := session.Client().ProducerID(ctx)
		if err != nil {
			return err
		}
		var copies []*kgo.Record
		for _, r := range records {
			value := fmt.Appendf(nil, "%s %s %d", r.Value, f.name, number)
			copies = append(copies, &kgo.Record{Value: value, Partition: int32(r.Offset % outputPartitions)})
		}

		wantsCommit := rand.IntN(abortOneIn) != 0
		writeErr := session.ProduceSync(ctx, copies[0]).FirstErr()
		if writeErr == nil {
			select {
			case <-orders:
				fmt.Println("holding", number)
				<-orders
				wantsCommit = true
			case <-time.After(workTime):
			}
			writeErr = session.ProduceSync(ctx, copies[1:]...).FirstErr()
		}
		committed, err := session.End(ctx, kgo.TransactionEndTry(wantsCommit && writeErr == nil))
		if err != nil {
			return errors.Join(writeErr, err)
		}
		if committed {
			fmt.Println("committed", number, epoch)
		} else {
			fmt.Println("aborted", number, epoch)
		}
	}
}

// nextRecords outlasts the loss of a group's session, after which the client joins again.
func (f franzGo) nextRecords(ctx context.Context, session *kgo.GroupTransactSession) ([]*kgo.Record, error) {
	for {
		fetches := session.PollRecords(ctx, f.count)
		for _, failure := range fetches.Errors() {
			if _, isLoss := errors.AsType[*kgo.ErrGroupSession](failure.Err); !isLoss {
				return nil, failure.Err
			}
		}
		if !fetches.Empty() {
			return fetches.Records(), nil
		}
	}
}

// inputLines yields once for each line of standard input.
func inputLines() <-chan struct{} {
	lines := make(chan struct{})
	go func() {
		for scanner := bufio.NewScanner(os.Stdin); scanner.Scan(); {
			lines <- struct{}{}
		}
	}()
	return lines
}
