import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** For each input line "COUNT SIZE", the thread leak_thread retains COUNT direct buffers of SIZE bytes. */
public final class DirectBuffers {
    private static final List<ByteBuffer> RETAINED = new ArrayList<>();

    private DirectBuffers() {}

    private static void retainBuffer(int size) {
        RETAINED.add(ByteBuffer.allocateDirect(size));
    }

    private static void serveRequests() {
        try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ");
                for (int i = 0; i < Integer.parseInt(words[0]); i++) {
                    retainBuffer(Integer.parseInt(words[1]));
                }
                System.out.println("done");
            }
        } catch (IOException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        new Thread(DirectBuffers::serveRequests, "leak_thread").start();
    }
}
