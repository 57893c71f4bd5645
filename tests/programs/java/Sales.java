import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * A Kafka Streams application: {@code Sales BOOTSTRAP STATE_FOLDER}.
 *
 * <p>It joins {@code orders} (id, customer) with {@code payments} (id, amount) into {@code paid}, and
 * writes each customer's running count of paid orders in each minute to {@code counts}. After a line
 * on standard input it writes one more count, and holds that transaction open for ever.
 */
public final class Sales implements StateRestoreListener {
    private static final Duration JOIN_WINDOW = Duration.ofSeconds(10);
    private static final Duration COUNT_WINDOW = Duration.ofMinutes(1);
    /** No record is ever late, so the results do not depend on the order of arrival. */
    private static final Duration GRACE = Duration.ofDays(1);

    private volatile boolean isToHold;

    private Sales() {}

    public static void main(String[] args) throws IOException {
        var sales = new Sales();
        var streams = new KafkaStreams(sales.topology(), config(args[0], args[1]));
        streams.setGlobalStateRestoreListener(sales);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
        sales.isToHold = System.in.read() >= 0;
    }

    private static Properties config(String bootstrap, String stateFolder) {
        var config = new Properties();
        config.putAll(Map.of(
                "application.id", "sales",
                "bootstrap.servers", bootstrap,
                "state.dir", stateFolder,
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Every change of a count is then written, and not only a commit's last.
                "statestore.cache.max.bytes", 0,
                "repartition.purge.interval.ms", 1000));
        // A successor without the state folder has another transactional id, and waits for both timeouts.
        config.putAll(Map.of(
                "transaction.timeout.ms", 6000,
                "session.timeout.ms", 4000,
                "heartbeat.interval.ms", 300));
        return config;
    }

    private Topology topology() {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        KStream<String, String> paid = orders.join(
                payments,
                (customer, amount) -> customer + " " + amount,
                JoinWindows.ofTimeDifferenceAndGrace(JOIN_WINDOW, GRACE),
                StreamJoined.as("join"));
        paid.to("paid");
        KStream<String, String> counts = paid.groupBy((id, sale) -> sale.split(" ")[0], Grouped.as("customers"))
                .windowedBy(TimeWindows.ofSizeAndGrace(COUNT_WINDOW, GRACE))
                .count(Materialized.as("count"))
                .toStream()
                .map((key, count) -> KeyValue.pair(key.key() + "@" + key.window().start(), count.toString()));
        counts.to("counts");
        counts.foreach(this::holdIfAsked);
        return builder.build();
    }

    private void holdIfAsked(String key, String count) {
        if (isToHold) {
            System.out.print("holding " + key + " " + count + "\n");
            while (true) {
                LockSupport.park();
            }
        }
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long records) {
        System.out.print("restored " + store + " " + partition.partition() + " " + records + "\n");
    }
}
