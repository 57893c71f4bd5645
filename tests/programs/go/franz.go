package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type franzGo struct{ options }

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var franzAcks = map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}

func (f franzGo) connect(opts ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)
	return kgo.NewClient(append(opts, kgo.SeedBrokers(f.bootstrap), kgo.WithLogger(logger))...)
}

func (f franzGo) produce(records []record) ([]ack, error) {
	codec, knownCodec := franzCodecs[f.codec]
	required, knownAcks := franzAcks[f.acks]
	if !knownCodec || !knownAcks {
		return nil, fmt.Errorf("unknown codec %q or acks %q", f.codec, f.acks)
	}
	opts := []kgo.Opt{
		kgo.AllowAutoTopicCreation(),
		kgo.DefaultProduceTopic(f.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codec),
		kgo.RequiredAcks(required),
		kgo.ManualFlushing(),
	}
	if f.acks != "all" {
		opts = append(opts, kgo.DisableIdempotentWrite())
	}
	client, err := f.connect(opts...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	ctx := context.Background()
	acks := make([]ack, len(records))
	var outcome kgo.FirstErrPromise
	for i, r := range records {
		out := &kgo.Record{Key: toBytes(r.Key), Value: toBytes(r.Value), Timestamp: time.UnixMilli(r.Timestamp)}
		for _, h := range r.Headers {
			out.Headers = append(out.Headers, kgo.RecordHeader{Key: h.Key, Value: toBytes(h.Value)})
		}
		done := outcome.Promise()
		client.Produce(ctx, out, func(sent *kgo.Record, err error) {
			acks[i] = ack{sent.Offset, sent.Timestamp.UnixMilli()}
			done(sent, err)
		})
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	return acks, outcome.Err()
}

func (f franzGo) consume() ([]record, error) {
	isolation := kgo.ReadUncommitted()
	if f.committed {
		isolation = kgo.ReadCommitted()
	}
	client, err := f.connect(
		kgo.FetchIsolationLevel(isolation),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{f.topic: {int32(f.partition): kgo.NewOffset().At(f.offset)}}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var records []record
	for len(records) < f.count {
		fetches := client.PollRecords(context.Background(), f.count-len(records))
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, r := range fetches.Records() {
			headers := []header{}
			for _, h := range r.Headers {
				headers = append(headers, header{h.Key, toText(h.Value)})
			}
			records = append(records, record{r.Offset, r.Timestamp.UnixMilli(), toText(r.Key), toText(r.Value), headers})
		}
	}
	return records, nil
}

func (f franzGo) offsets(times []int64) ([]int64, error) {
	client, err := f.connect()
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var offsets []int64
	for _, timestamp := range times {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Timestamp = timestamp
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = []kmsg.ListOffsetsRequestTopic{
			{Topic: f.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
		}
		response, err := request.RequestWith(context.Background(), client)
		if err != nil {
			return nil, err
		}
		found := response.Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return nil, err
		}
		offsets = append(offsets, found.Offset)
	}
	return offsets, nil
}
