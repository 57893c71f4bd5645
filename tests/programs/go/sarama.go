package main

import (
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"
)

type saramaGo struct{ options }

var saramaAcks = map[string]sarama.RequiredAcks{"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll}

// saramaConfig leaves Version at sarama's default, as most of its users do,
// so it speaks older versions of each API than the other clients.
func saramaConfig() *sarama.Config {
	sarama.Logger = log.Default()
	return sarama.NewConfig()
}

func (s saramaGo) produce(records []record) ([]ack, error) {
	config := saramaConfig()
	if err := config.Producer.Compression.UnmarshalText([]byte(s.codec)); err != nil {
		return nil, err
	}
	required, ok := saramaAcks[s.acks]
	if !ok {
		return nil, fmt.Errorf("unknown acks %q", s.acks)
	}
	config.Producer.RequiredAcks = required
	config.Producer.Idempotent = s.acks == "all"
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1 // Sarama's idempotent producer insists on it.
	producer, err := sarama.NewSyncProducer([]string{s.bootstrap}, config)
	if err != nil {
		return nil, err
	}

	var messages []*sarama.ProducerMessage
	for _, r := range records {
		message := &sarama.ProducerMessage{
			Topic:     s.topic,
			Key:       sarama.ByteEncoder(toBytes(r.Key)),
			Value:     sarama.ByteEncoder(toBytes(r.Value)),
			Timestamp: time.UnixMilli(r.Timestamp),
		}
		for _, h := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: toBytes(h.Value)})
		}
		messages = append(messages, message)
	}
	if err := producer.SendMessages(messages); err != nil {
		return nil, err
	}
	var acks []ack
	for _, message := range messages {
		acks = append(acks, ack{message.Offset, message.Timestamp.UnixMilli()})
	}
	return acks, producer.Close()
}

func (s saramaGo) consume() ([]record, error) {
	config := saramaConfig()
	config.Consumer.Return.Errors = true
	if s.committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	consumer, err := sarama.NewConsumer([]string{s.bootstrap}, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(s.topic, int32(s.partition), s.offset)
	if err != nil {
		return nil, err
	}
	defer partition.AsyncClose()

	var records []record
	for len(records) < s.count {
		select {
		case err := <-partition.Errors():
			return nil, err
		case m := <-partition.Messages():
			headers := []header{}
			for _, h := range m.Headers {
				headers = append(headers, header{string(h.Key), toText(h.Value)})
			}
			records = append(records, record{m.Offset, m.Timestamp.UnixMilli(), toText(m.Key), toText(m.Value), headers})
		}
	}
	return records, nil
}

func (s saramaGo) offsets(times []int64) ([]int64, error) {
	client, err := sarama.NewClient([]string{s.bootstrap}, saramaConfig())
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var offsets []int64
	for _, timestamp := range times {
		offset, err := client.GetOffset(s.topic, 0, timestamp)
		if err != nil {
			return nil, err
		}
		offsets = append(offsets, offset)
	}
	return offsets, nil
}
