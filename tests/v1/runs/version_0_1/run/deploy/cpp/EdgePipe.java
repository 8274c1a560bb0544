package edgepipe;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** This bundle's model. Its methods throw IllegalStateException with the cause when they fail. */
public final class EdgePipe implements AutoCloseable {
    public enum Pixels { RGB, BGR, RGBA, BGRA }

    /** The box is in the buffer's own pixels, and all 0 for a classifier. */
    public static final class Answer {
        public final String name;
        public final float score, x1, y1, x2, y2;

        private Answer(float[] values, int at) {
            name = new String(EdgePipe.name((int) values[at]), StandardCharsets.UTF_8);
            score = values[at + 1];
            x1 = values[at + 2];
            y1 = values[at + 3];
            x2 = values[at + 4];
            y2 = values[at + 5];
        }
    }

    static {
        System.loadLibrary("edgepipe");
    }

    private long model;

    /** Takes the contents of the bundle's .param and .bin files. */
    public EdgePipe(byte[] param, byte[] weights) {
        model = load(param, weights);
    }

    /** The answers for a direct buffer, best first. {@code turns} clockwise quarter turns make it upright. */
    public synchronized List<Answer> run(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        float[] values = run(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns, false);
        List<Answer> answers = new ArrayList<>();
        for (int at = 0; at < values.length; at += 6) answers.add(new Answer(values, at));
        return answers;
    }

    /** The raw outputs, one after another, as the manifest describes them. */
    public synchronized float[] outputs(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return run(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns, true);
    }

    @Override
    public synchronized void close() {
        free(model);
        model = 0;
    }

    private static native long load(byte[] param, byte[] weights);
    private static native void free(long model);
    private static native byte[] name(int label);
    private static native float[] run(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns, boolean raw);
}
