import edgepipe.EdgePipe;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Locale;

/** Arguments: the .param, the .bin, a file of RGB pixels, its width and height, and perhaps a file for the mask. Prints as driver.cpp does. */
public class Try {
    public static void main(String[] args) throws Exception {
        byte[] pixels = Files.readAllBytes(Path.of(args[2]));
        ByteBuffer buffer = ByteBuffer.allocateDirect(pixels.length).put(pixels);
        try (EdgePipe model = new EdgePipe(Files.readAllBytes(Path.of(args[0])), Files.readAllBytes(Path.of(args[1])))) {
            for (EdgePipe.Answer a : model.run(buffer, Integer.parseInt(args[3]), Integer.parseInt(args[4]), EdgePipe.Pixels.RGB, 0, 0)) {
                String name = HexFormat.of().formatHex(a.name.getBytes(StandardCharsets.UTF_8));
                System.out.printf(Locale.ROOT, "%s %f %f %f %f %f", name, a.score, a.x1, a.y1, a.x2, a.y2);
                for (float[] p : a.points) System.out.printf(Locale.ROOT, " %f %f %f", p[0], p[1], p[2]);
                for (float[] p : a.corners) System.out.printf(Locale.ROOT, " %f %f 0", p[0], p[1]);
                if (a.runs.length > 0) System.out.print(" |");
                for (int run : a.runs) System.out.print(" " + run);
                System.out.print(";");
            }
            model.selfTest(Files.readAllBytes(Path.of(args[0]).resolveSibling("self_test.vectors")));
            if (args.length > 5) Files.write(Path.of(args[5]), model.mask(buffer, Integer.parseInt(args[3]), Integer.parseInt(args[4]), EdgePipe.Pixels.RGB, 0, 0));
        }
    }
}
