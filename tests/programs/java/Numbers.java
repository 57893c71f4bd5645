import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Two connectors for Kafka Connect: one that counts, and one that prints what it is given. */
public final class Numbers {
    private static final String VERSION = "1";

    private Numbers() {}

    private static List<Map<String, String>> numbered(Map<String, String> config, int tasks) {
        return IntStream.range(0, tasks).<Map<String, String>>mapToObj(index -> {
            var own = new HashMap<>(config);
            own.put("index", Integer.toString(index));
            return own;
        }).toList();
    }

    /** Each task writes 0, 1, 2 and so on, for ever, to the partition of {@code topic} with its index. */
    public static final class Source extends SourceConnector {
        private Map<String, String> config;

        @Override
        public void start(Map<String, String> config) {
            this.config = config;
        }

        @Override
        public Class<? extends Task> taskClass() {
            return Counter.class;
        }

        @Override
        public List<Map<String, String>> taskConfigs(int tasks) {
            return numbered(config, tasks);
        }

        @Override
        public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> config) {
            return ExactlyOnceSupport.SUPPORTED;
        }

        @Override
        public ConfigDef config() {
            return new ConfigDef();
        }

        @Override
        public String version() {
            return VERSION;
        }

        @Override
        public void stop() {}
    }

    /** Its only memory is the offset that Connect stores for it. */
    public static final class Counter extends SourceTask {
        private static final int RECORDS_A_POLL = 5;
        private static final int PAUSE_MS = 20;

        private String topic;
        private int index;
        private long next;

        @Override
        public void start(Map<String, String> config) {
            topic = config.get("topic");
            index = Integer.parseInt(config.get("index"));
            var stored = context.offsetStorageReader().offset(origin());
            next = stored == null ? 0 : (Long) stored.get("next");
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(PAUSE_MS);
            next += RECORDS_A_POLL;
            return LongStream.range(next - RECORDS_A_POLL, next).mapToObj(this::record).toList();
        }

        private SourceRecord record(long number) {
            var offset = Map.of("next", number + 1);
            return new SourceRecord(origin(), offset, topic, index, Schema.STRING_SCHEMA, Long.toString(number));
        }

        private Map<String, Integer> origin() {
            return Map.of("index", index);
        }

        @Override
        public String version() {
            return VERSION;
        }

        @Override
        public void stop() {}
    }

    public static final class Sink extends SinkConnector {
        private Map<String, String> config;

        @Override
        public void start(Map<String, String> config) {
            this.config = config;
        }

        @Override
        public Class<? extends Task> taskClass() {
            return Printer.class;
        }

        @Override
        public List<Map<String, String>> taskConfigs(int tasks) {
            return numbered(config, tasks);
        }

        @Override
        public ConfigDef config() {
            return new ConfigDef();
        }

        @Override
        public String version() {
            return VERSION;
        }

        @Override
        public void stop() {}
    }

    /** Prints {@code sunk PARTITION OFFSET VALUE} for each record, before Connect can commit it. */
    public static final class Printer extends SinkTask {
        @Override
        public void start(Map<String, String> config) {}

        @Override
        public void put(Collection<SinkRecord> records) {
            for (var it : records) {
                System.out.print("sunk " + it.kafkaPartition() + " " + it.kafkaOffset() + " " + it.value() + "\n");
            }
        }

        @Override
        public String version() {
            return VERSION;
        }

        @Override
        public void stop() {}
    }
}
