package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/IBM/sarama"
)

var saramaProtocols = map[string]sarama.BalanceStrategy{
	"eager":       sarama.NewBalanceStrategyRange(),
	"cooperative": sarama.NewBalanceStrategyCooperativeSticky(),
}

func (s saramaGo) member(dismissal context.Context) error {
	strategy, ok := saramaProtocols[s.protocol]
	if !ok {
		return fmt.Errorf("unknown protocol %q", s.protocol)
	}
	config := saramaConfig()
	config.ClientID = s.name
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
	config.Consumer.Group.Session.Timeout = s.session()
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	group, err := sarama.NewConsumerGroup(strings.Split(s.bootstrap, ","), s.group, config)
	if err != nil {
		return err
	}
	// Consume returns at each eager rebalance.
	for dismissal.Err() == nil {
		if err := group.Consume(dismissal, []string{s.topic}, s); err != nil {
			return err
		}
	}
	s.report("leaving")
	return group.Close()
}

func (saramaGo) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaGo) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s saramaGo) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	s.report("assigned", claim.Topic(), claim.Partition())
	for m := range claim.Messages() {
		s.report("read", m.Topic, m.Partition, m.Offset)
		session.MarkMessage(m, "")
	}
	s.report("revoked", claim.Topic(), claim.Partition())
	return nil
}
