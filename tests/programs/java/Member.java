import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A group's member on Kafka's Java client, by the command line in tests/README.md. */
public final class Member implements ConsumerRebalanceListener {
    private final Map<String, String> options = new HashMap<>();
    private final KafkaConsumer<byte[], byte[]> consumer;
    private volatile boolean isDismissed;

    private Member(String[] flags) {
        for (String flag : flags) {
            String[] pair = flag.substring("--".length()).split("=", 2);
            options.put(pair[0], pair[1]);
        }
        consumer = new KafkaConsumer<>(config(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    public static void main(String[] args) throws IOException {
        var member = new Member(args);
        var reader = new Thread(member::read);
        reader.setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        reader.start();
        System.in.readAllBytes();
        member.isDismissed = true;
    }

    private Map<String, Object> config() {
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", options.get("bootstrap"),
                "group.id", options.get("group"),
                "client.id", options.get("name"),
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", 200));
        if (options.containsKey("instance")) {
            config.put("group.instance.id", options.get("instance"));
        }
        config.putAll(switch (options.get("protocol")) {
            case "eager" -> classic(RangeAssignor.class);
            case "cooperative" -> classic(CooperativeStickyAssignor.class);
            case "consumer" -> Map.of("group.protocol", "consumer");
            default -> throw new IllegalArgumentException("unknown protocol " + options.get("protocol"));
        });
        return config;
    }

    private Map<String, Object> classic(Class<?> assignor) {
        return Map.of(
                "group.protocol", "classic",
                "partition.assignment.strategy", assignor.getName(),
                "session.timeout.ms", options.get("session-ms"),
                "heartbeat.interval.ms", 300,
                "metadata.max.age.ms", 1000);
    }

    private void read() {
        try (consumer) {
            if (options.containsKey("pattern")) {
                consumer.subscribe(new SubscriptionPattern(options.get("pattern")), this);
            } else {
                consumer.subscribe(List.of(options.get("topic")), this);
            }
            while (!isDismissed) {
                for (var r : consumer.poll(Duration.ofMillis(100))) {
                    report("read " + r.topic() + " " + r.partition() + " " + r.offset());
                }
            }
            report("leaving");
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    /** A cooperative member reads on after the automatic commit that precedes its join. */
    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        if (!isDismissed) {
            consumer.commitSync();
        }
        report("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        report("lost", partitions);
    }

    private void report(String event, Collection<TopicPartition> partitions) {
        partitions.forEach(p -> report(event + " " + p.topic() + " " + p.partition()));
    }

    private void report(String event) {
        System.out.print(options.get("name") + " " + event + "\n");
    }
}
