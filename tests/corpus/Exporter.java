import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.zip.Deflater;

/** A Java service that compresses and buffers pages on a thread pool. */
public final class Exporter {
    /** Deflate state size for the default windowBits and memLevel, from zlib's zconf.h. */
    private static final int DEFLATER_BYTES = (1 << 17) + (1 << 17);
    private static final int BUFFER_BYTES = 48000;
    private static final List<Object> retained = new ArrayList<>();
    private static final byte[] page = new byte[20000];

    private static Deflater compress() {
        Deflater deflater = new Deflater(Deflater.BEST_SPEED); // cause: java-deflaters
        deflater.setInput(page);
        deflater.finish();
        deflater.deflate(new byte[2 * page.length]);
        return deflater;
    }

    /** Returns the bytes that it leaks. */
    private static int export(String name, int tick) {
        if (name.equals("java-buffers")) {
            retained.add(ByteBuffer.allocateDirect(BUFFER_BYTES).put(page)); // cause: java-buffers
            return BUFFER_BYTES;
        }
        Deflater deflater = compress();
        if (name.equals("java-deflaters") && tick % 2 == 0) {
            retained.add(deflater);
            return DEFLATER_BYTES;
        }
        deflater.end();
        return 0;
    }

    public static void main(String[] arguments) throws Exception {
        new Random(1).nextBytes(page);
        ExecutorService pool = Executors.newFixedThreadPool(4);
        long leaked = 0;
        for (int i = 0; i < 6000; i++) {
            int tick = i;
            leaked += pool.submit(() -> export(arguments[0], tick)).get();
            System.out.println(ProcessHandle.current().pid() + " " + leaked);
            Thread.sleep(50);
        }
        pool.shutdown();
    }
}
