import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools and {@link Client} one after another, so that they share the cost of starting a JVM.
 *
 * <p>Each line of input is a {@link Request} in JSON, and gets one line in answer.
 */
public final class Tools {
    /** The words are a class and its arguments. */
    record Request(String[] words, String stdin) {}

    record Outcome(int status, String stdout, String stderr) {}

    /** Unwinds a tool that asked to end the process. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private Tools() {}

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var answers = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = requests.readLine()) != null; ) {
            answers.println(json.writeValueAsString(run(json.readValue(line, Request.class))));
        }
        // A tool may have left a thread behind.
        System.exit(0);
    }

    private static Outcome run(Request request) throws ReflectiveOperationException {
        String[] words = request.words();
        var main = Class.forName(words[0]).getMethod("main", String[].class);
        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(request.stdin().getBytes(UTF_8)));
        System.setOut(new PrintStream(stdout, true, UTF_8));
        System.setErr(new PrintStream(stderr, true, UTF_8));
        // The first status counts, since a tool may catch the unwinding and ask again.
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            throw new Exited();
        });
        try {
            main.invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
        } catch (InvocationTargetException thrown) {
            if (status.complete(1)) {
                thrown.getCause().printStackTrace();
            }
        }
        return new Outcome(status.getNow(0), stdout.toString(UTF_8), stderr.toString(UTF_8));
    }
}
