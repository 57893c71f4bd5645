import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client by the command line in tests/README.md. */
public final class Client {
    record Header(String key, String value) {}

    record Record(long offset, long timestamp, String key, String value, List<Header> headers) {}

    record Ack(long offset, long timestamp) {}

    private final Map<String, String> options = new HashMap<>();
    private final TopicPartition partition;

    private Client(String[] flags) {
        for (String flag : flags) {
            String[] pair = flag.substring("--".length()).split("=", 2);
            options.put(pair[0], pair[1]);
        }
        partition = new TopicPartition(options.get("topic"), 0);
    }

    public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
        var client = new Client(Arrays.copyOfRange(args, 1, args.length));
        var json = new ObjectMapper();
        json.writeValue(System.out, switch (args[0]) {
            case "produce" -> client.produce(json.readValue(System.in, Record[].class));
            case "consume" -> client.consume();
            case "offsets" -> client.offsets(json.readValue(System.in, long[].class));
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        });
    }

    private List<Ack> produce(Record[] records) throws ExecutionException, InterruptedException {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", options.get("bootstrap"),
                "compression.type", options.get("codec"),
                "acks", options.get("acks"),
                "enable.idempotence", options.get("acks").equals("all"));
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            var pending = new ArrayList<Future<RecordMetadata>>();
            for (Record r : records) {
                var out = new ProducerRecord<>(partition.topic(), partition.partition(), r.timestamp(), r.key(), r.value());
                for (Header h : r.headers()) {
                    out.headers().add(h.key(), h.value() == null ? null : h.value().getBytes(UTF_8));
                }
                pending.add(producer.send(out));
            }
            var acks = new ArrayList<Ack>();
            for (var future : pending) {
                RecordMetadata sent = future.get();
                acks.add(new Ack(sent.offset(), sent.timestamp()));
            }
            return acks;
        }
    }

    private List<Record> consume() {
        int count = Integer.parseInt(options.get("count"));
        try (var consumer = consumer()) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, Long.parseLong(options.get("offset")));
            var records = new ArrayList<Record>();
            while (records.size() < count) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new ArrayList<Header>();
                    for (var h : r.headers()) {
                        headers.add(new Header(h.key(), h.value() == null ? null : new String(h.value(), UTF_8)));
                    }
                    records.add(new Record(r.offset(), r.timestamp(), r.key(), r.value(), headers));
                }
            }
            return records.subList(0, count);
        }
    }

    private List<Long> offsets(long[] times) {
        try (var consumer = consumer()) {
            var offsets = new ArrayList<Long>();
            for (long time : times) {
                var found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
                offsets.add(found == null ? -1 : found.offset());
            }
            return offsets;
        }
    }

    private KafkaConsumer<String, String> consumer() {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", options.get("bootstrap"),
                "auto.offset.reset", "none",
                "isolation.level", options.containsKey("committed") ? "read_committed" : "read_uncommitted");
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }
}
