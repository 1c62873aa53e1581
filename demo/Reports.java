import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.zip.Deflater;

/** A thread pool that retains every Deflater for statistics. See docs/finding-a-leak.md. */
public class Reports {
    private static final List<Deflater> FINISHED = new ArrayList<>();

    private static synchronized void compress() {
        Deflater deflater = new Deflater();
        deflater.setInput(new byte[20_000]);
        deflater.finish();
        deflater.deflate(new byte[20_000]);
        FINISHED.add(deflater);
    }

    public static void main(String[] arguments) throws InterruptedException {
        Executors.newScheduledThreadPool(2).scheduleAtFixedRate(Reports::compress, 0, 100, TimeUnit.MILLISECONDS);
        Thread.sleep(300_000);
        System.exit(0);
    }
}
