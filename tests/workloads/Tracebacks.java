import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntSupplier;
import java.util.stream.IntStream;

/** Leaks direct buffers from code in every state of compilation, and prints the traceback of each. */
public final class Tracebacks {
    private static final int BLOCK_BYTES = 70000;
    private static final Queue<ByteBuffer> RETAINED = new ConcurrentLinkedQueue<>();
    private static final Queue<String> TRACEBACKS = new ConcurrentLinkedQueue<>();
    private static final ExecutorService POOL =
            Executors.newFixedThreadPool(1, task -> new Thread(task, "a-pool-with-a-long-name-1"));

    private Tracebacks() {}

    private static int recordTraceback(int size, ByteBuffer block, Throwable trace) {
        if (size == BLOCK_BYTES) {
            StringJoiner frames = new StringJoiner(" < ");
            for (StackTraceElement frame : trace.getStackTrace()) {
                frames.add(frame.getClassName() + "." + frame.getMethodName() + " " + frame.getFileName() + ":"
                        + Math.max(frame.getLineNumber(), 0));
            }
            RETAINED.add(block);
            TRACEBACKS.add(frames.toString());
        }
        return size;
    }

    static int leak(int size) {
        return size == 0 ? 0 : recordTraceback(size, ByteBuffer.allocateDirect(size), new Throwable());
    }

    static class Shelf {
        int stock(int size) {
            return leak(size);
        }
    }

    /** Loading this class invalidates compiled code that assumed Shelf has no subclass. */
    static final class LateShelf extends Shelf {
        @Override
        int stock(int size) {
            return 1 + leak(size);
        }
    }

    private static Shelf shelf = new Shelf();

    private static int deoptimize(int size, boolean now) {
        if (now) {
            shelf = new LateShelf();
        }
        return leak(size);
    }

    private static int recurse(int depth, int size) {
        return depth == 0 ? leak(size) : recurse(depth - 1, size) + 1;
    }

    private static synchronized int locked(int size) {
        IntSupplier supplier = () -> shelf.stock(size);
        return supplier.getAsInt();
    }

    private static int runIteration(int size, boolean late) {
        int sum = locked(size) + recurse(12, size);
        sum += shelf.stock(size) + deoptimize(size, late);
        return sum + IntStream.range(0, 2).map(i -> leak(size)).sum();
    }

    private static void run() throws Exception {
        for (int i = 0; i < 30000; i++) {
            runIteration(i % 1000 == 0 ? BLOCK_BYTES : i % 50 == 0 ? 1 : 0, i == 25000);
        }
        Tracebacks.class.getDeclaredMethod("leak", int.class).invoke(null, BLOCK_BYTES);
        List<Future<Integer>> results = new ArrayList<>();
        for (int i = 0; i < 9; i++) {
            results.add(POOL.submit(() -> runIteration(BLOCK_BYTES, false)));
        }
        for (Future<Integer> result : results) {
            result.get();
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            run();
            TRACEBACKS.forEach(System.out::println);
            System.out.println("done");
        }
        POOL.shutdown();
    }
}
