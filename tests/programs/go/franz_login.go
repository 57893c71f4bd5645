package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// An errand comes from tests/harness/logins.py.
type errand struct {
	Bootstrap, Protocol, Trusted     string
	Mechanism, User, Password, Token string
	Certificate, Key                 string
	Action, Topic                    string
	Values                           []string
	Count                            int
	TLS12                            bool
	ClientID                         string `json:"client_id"`
	PauseMs                          int    `json:"pause_ms"`
}

type longestThrottle struct {
	sync.Mutex
	ms int64
}

func (t *longestThrottle) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	t.Lock()
	defer t.Unlock()
	t.ms = max(t.ms, pause.Milliseconds())
}

func serveErrands() error {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		var e errand
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			return err
		}
		answer, err := e.run()
		if err != nil {
			answer = map[string]any{"error": err.Error()}
		}
		if err := emit(answer, nil); err != nil {
			return err
		}
	}
	return lines.Err()
}

func (e errand) run() (map[string]any, error) {
	opts, err := e.options()
	if err != nil {
		return nil, err
	}
	var throttle longestThrottle
	client, err := kgo.NewClient(append(opts, kgo.WithHooks(&throttle))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	// Producing and polling would retry a refused login for ever.
	ctx := context.Background()
	if err := client.Ping(ctx); err != nil {
		return nil, err
	}
	answer := map[string]any{}
	if e.Action == "produce" {
		err = e.produce(ctx, client)
	} else {
		answer["values"], err = e.consume(ctx, client)
	}
	throttle.Lock()
	defer throttle.Unlock()
	answer["throttle_ms"] = throttle.ms
	return answer, err
}

func (e errand) produce(ctx context.Context, client *kgo.Client) error {
	var outcome kgo.FirstErrPromise
	for _, value := range e.Values {
		client.Produce(ctx, &kgo.Record{Topic: e.Topic, Value: []byte(value)}, outcome.Promise())
		time.Sleep(time.Duration(e.PauseMs) * time.Millisecond)
	}
	return outcome.Err()
}

func (e errand) consume(ctx context.Context, client *kgo.Client) ([]string, error) {
	var values []string
	for len(values) < e.Count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values, client.CommitUncommittedOffsets(ctx)
}

func (e errand) options() ([]kgo.Opt, error) {
	opts := []kgo.Opt{
		kgo.SeedBrokers(e.Bootstrap),
		kgo.ClientID(e.ClientID),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}
	if e.Action == "consume" {
		opts = append(opts, kgo.ConsumerGroup(e.Topic), kgo.ConsumeTopics(e.Topic), kgo.DisableAutoCommit())
	}
	if strings.HasSuffix(e.Protocol, "SSL") {
		config, err := e.tlsConfig()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if e.Mechanism != "" {
		opts = append(opts, kgo.SASL(e.mechanism()))
	}
	return opts, nil
}

func (e errand) tlsConfig() (*tls.Config, error) {
	trusted, err := os.ReadFile(e.Trusted)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(trusted)
	if e.TLS12 {
		config.MaxVersion = tls.VersionTLS12
	}
	if e.Certificate != "" {
		pair, err := tls.LoadX509KeyPair(e.Certificate, e.Key)
		// Left to choose, Go would hold back a certificate whose issuer the broker does not name.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &pair, err
		}
	}
	return config, nil
}

func (e errand) mechanism() sasl.Mechanism {
	return map[string]sasl.Mechanism{
		"SCRAM-SHA-256": scram.Auth{User: e.User, Pass: e.Password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: e.User, Pass: e.Password}.AsSha512Mechanism(),
		"PLAIN":         plain.Auth{User: e.User, Pass: e.Password}.AsMechanism(),
		"OAUTHBEARER": oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			token, err := os.ReadFile(e.Token)
			return oauth.Auth{Token: string(token)}, err
		}),
	}[e.Mechanism]
}
