import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;

/** For each input line, serves 300 requests, each of which compresses and decompresses a body. */
public final class Busy {
    private Busy() {}

    private static int handleRequest(int number) throws IOException {
        ByteArrayOutputStream compressed = new ByteArrayOutputStream();
        try (GZIPOutputStream output = new GZIPOutputStream(compressed)) {
            for (int i = 0; i < 50; i++) {
                output.write(("{\"id\": " + i + ", \"name\": \"user-" + i * number + "\"}").getBytes());
            }
        }
        try (GZIPInputStream input = new GZIPInputStream(new ByteArrayInputStream(compressed.toByteArray()))) {
            byte[] body = input.readAllBytes();
            return ByteBuffer.allocateDirect(body.length).put(body).position();
        }
    }

    public static void main(String[] arguments) throws IOException {
        System.out.println("reply " + ProcessHandle.current().pid());
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            for (int number = 0; number < 300; number++) {
                handleRequest(number);
            }
            System.out.println("reply 0");
        }
    }
}
