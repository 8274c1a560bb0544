import edgepipe.*;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;

/** Arguments: the .param, the .bin, a file of RGB frames at 10 a second, their width and height. Prints ids and events. */
public class Follow {
    public static void main(String[] args) throws Exception {
        byte[] frames = Files.readAllBytes(Path.of(args[2]));
        int width = Integer.parseInt(args[3]), height = Integer.parseInt(args[4]), size = 3 * width * height;
        try (EdgePipe model = new EdgePipe(Files.readAllBytes(Path.of(args[0])), Files.readAllBytes(Path.of(args[1])));
             Tracker tracker = new Tracker(EdgePipe.scoreThreshold()); Counter counter = new Counter()) {
            counter.addLine("gate", width / 2, height, width / 2, 0);
            counter.addZone("bay", width / 2, 0, width, 0, width, height, width / 2, height);
            for (int frame = 0; frame < frames.length / size; frame++) {
                ByteBuffer buffer = ByteBuffer.allocateDirect(size).put(frames, frame * size, size);
                var answers = model.run(buffer, width, height, EdgePipe.Pixels.RGB, 0, 0, tracker.leastScore());
                for (Counter.Event e : counter.update(tracker.update(answers, frame / 10.0), frame / 10.0))
                    System.out.printf("%s %d %b %d;", e.name, e.id, e.isIn, counter.count(e.name, e.label, e.isIn));
            }
            System.out.print(counter.inside("bay").keySet());
        }
    }
}
