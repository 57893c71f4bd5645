import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule;
import org.apache.kafka.common.security.plain.PlainLoginModule;
import org.apache.kafka.common.security.scram.ScramLoginModule;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs the errands of tests/harness/logins.py with Kafka's Java client. */
public final class Login {
    private final JsonNode errand;
    private final Map<String, Object> config = new HashMap<>();

    private Login(JsonNode errand) throws IOException {
        this.errand = errand;
        config.put("bootstrap.servers", text("bootstrap"));
        config.put("client.id", text("client_id"));
        config.put("security.protocol", text("protocol"));
        config.put("ssl.truststore.type", "PEM");
        config.put("ssl.truststore.location", text("trusted"));
        if (errand.get("tls12").asBoolean()) {
            config.put("ssl.enabled.protocols", "TLSv1.2");
        }
        if (text("certificate") != null) {
            config.put("ssl.keystore.type", "PEM");
            config.put("ssl.keystore.certificate.chain", Files.readString(Path.of(text("certificate"))));
            config.put("ssl.keystore.key", Files.readString(Path.of(text("key"))));
        }
        if (text("mechanism") != null) {
            config.put("sasl.mechanism", text("mechanism"));
        }
        if (text("token") != null) {
            String url = "file:" + text("token");
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", url);
            config.put("sasl.oauthbearer.token.endpoint.url", url);
            config.put("sasl.login.callback.handler.class", OAuthBearerLoginCallbackHandler.class);
            config.put("sasl.jaas.config", OAuthBearerLoginModule.class.getName() + " required;");
        } else if (text("password") != null) {
            Class<?> module = text("mechanism").equals("PLAIN") ? PlainLoginModule.class : ScramLoginModule.class;
            config.put("sasl.jaas.config", "%s required username=\"%s\" password=\"%s\";"
                    .formatted(module.getName(), text("user"), text("password")));
        }
    }

    public static void main(String[] args) throws InterruptedException, IOException {
        var json = new ObjectMapper();
        var errands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = errands.readLine()) != null; ) {
            System.out.println(json.writeValueAsString(new Login(json.readTree(line)).run()));
        }
    }

    private Map<String, Object> run() throws InterruptedException {
        try {
            return text("action").equals("produce") ? produce() : consume();
        } catch (ExecutionException | KafkaException failure) {
            return Map.of("error", failure + ", caused by " + failure.getCause());
        }
    }

    private Map<String, Object> produce() throws ExecutionException, InterruptedException {
        boolean isTransactional = text("transactional_id") != null;
        config.put("transactional.id", text("transactional_id"));
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            if (isTransactional) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            var pending = new ArrayList<Future<?>>();
            double connections = 0;
            for (JsonNode value : errand.get("values")) {
                pending.add(producer.send(new ProducerRecord<>(text("topic"), value.asText())));
                if (pending.size() == 1) {
                    pending.get(0).get();
                    connections = metric(producer.metrics(), "connection-creation-total");
                }
                Thread.sleep(errand.get("pause_ms").asLong());
            }
            for (var future : pending) {
                future.get();
            }
            if (isTransactional) {
                producer.commitTransaction();
            }
            return Map.of(
                    "throttle_ms", metric(producer.metrics(), "produce-throttle-time-max"),
                    "reauthentications", (int) metric(producer.metrics(), "successful-reauthentication-total"),
                    "reconnections", (int) (metric(producer.metrics(), "connection-creation-total") - connections));
        }
    }

    private Map<String, Object> consume() {
        config.put("group.id", text("topic"));
        config.put("group.protocol", text("group_protocol"));
        config.put("auto.offset.reset", "earliest");
        config.put("enable.auto.commit", false);
        config.put("isolation.level", "read_committed");
        // Closing waits for the fetch that is under way.
        config.put("fetch.max.wait.ms", 20);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(text("topic")));
            var values = new ArrayList<String>();
            while (values.size() < errand.get("count").asInt()) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
            }
            consumer.commitSync();
            return Map.of("values", values, "throttle_ms", metric(consumer.metrics(), "fetch-throttle-time-max"));
        }
    }

    private String text(String field) {
        return errand.get(field).textValue();
    }

    private static double metric(Map<MetricName, ? extends Metric> metrics, String name) {
        var found = metrics.values().stream().filter(metric -> metric.metricName().name().equals(name));
        return (double) found.findAny().orElseThrow().metricValue();
    }
}
