package main

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

var franzProtocols = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"consumer":    {kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.ServerSideBalancer()},
}

func (f franzGo) member(dismissal context.Context) error {
	protocol, ok := franzProtocols[f.protocol]
	if !ok {
		return fmt.Errorf("unknown protocol %q", f.protocol)
	}
	reporter := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			for topic, partitions := range topics {
				for _, partition := range partitions {
					f.report(event, topic, partition)
				}
			}
		}
	}
	client, err := f.connect(append(protocol,
		kgo.ClientID(f.name),
		kgo.ConsumerGroup(f.group),
		kgo.ConsumeTopics(f.topic),
		kgo.SessionTimeout(f.session()),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.BlockRebalanceOnPoll(),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(commitInterval),
		kgo.OnPartitionsAssigned(reporter("assigned")),
		kgo.OnPartitionsLost(reporter("lost")),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
			if err := client.CommitMarkedOffsets(context.Background()); err != nil {
				log.Fatal(err)
			}
			reporter("revoked")(ctx, client, topics)
		}),
	)...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	for dismissal.Err() == nil {
		fetches := client.PollFetches(dismissal)
		if err := fetches.Err(); err != nil && dismissal.Err() == nil {
			return err
		}
		for _, r := range fetches.Records() {
			f.report("read", r.Topic, r.Partition, r.Offset)
			client.MarkCommitRecords(r)
		}
		client.AllowRebalance()
	}
	f.report("leaving")
	return nil
}
