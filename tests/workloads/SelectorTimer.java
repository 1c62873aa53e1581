import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.channels.Selector;

/** Reads a timeout in milliseconds, waits for it in a selector, and prints the delay in milliseconds. */
public class SelectorTimer {
    public static void main(String[] arguments) throws Exception {
        Selector selector = Selector.open();
        System.out.println("ready");
        long timeout = Long.parseLong(new BufferedReader(new InputStreamReader(System.in)).readLine());
        long start = System.nanoTime();
        selector.select(timeout);
        System.out.println((System.nanoTime() - start) / 1_000_000 - timeout);
    }
}
