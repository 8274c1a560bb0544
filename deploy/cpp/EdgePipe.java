package edgepipe;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** This bundle's model. Its methods throw IllegalStateException with the cause when they fail. */
public final class EdgePipe implements AutoCloseable {
    public enum Pixels { RGB, BGR, RGBA, BGRA }

    /** The box is in the buffer's own pixels, and all 0 for a classifier or a segmenter. */
    public static final class Answer {
        public final String name;
        final int label;
        public final float score, x1, y1, x2, y2;
        /** x, y and score of each keypoint, if the model has any. */
        public final float[][] points = new float[pointCount()][];

        private Answer(float[] values, int at) {
            label = (int) values[at];
            name = className(label);
            score = values[at + 1];
            x1 = values[at + 2];
            y1 = values[at + 3];
            x2 = values[at + 4];
            y2 = values[at + 5];
            for (int n = 0; n < points.length; n++) points[n] = Arrays.copyOfRange(values, at + 6 + 3 * n, at + 9 + 3 * n);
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
        return run(pixels, width, height, format, stride, turns, scoreThreshold());
    }

    /** The same, with all that have at least that score. */
    public synchronized List<Answer> run(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns, double least) {
        float[] values = run(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns, false, least);
        List<Answer> answers = new ArrayList<>();
        for (int at = 0; at < values.length; at += 6 + 3 * pointCount()) answers.add(new Answer(values, at));
        return answers;
    }

    /** A segmenter's class number for each pixel of the buffer, row by row. Read each as {@code value & 0xff}. */
    public synchronized byte[] mask(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return mask(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns);
    }

    public static native double scoreThreshold();

    public static String className(int number) {
        return new String(name(number), StandardCharsets.UTF_8);
    }

    /** The raw outputs, one after another, as the manifest describes them. */
    public synchronized float[] outputs(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return run(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns, true, 0);
    }

    /** Replays the contents of the bundle's self_test.vectors on this device, and throws at the first step that differs. */
    public synchronized void selfTest(byte[] vectors) {
        replay(model, vectors);
    }

    @Override
    public synchronized void close() {
        free(model);
        model = 0;
    }

    private static native long load(byte[] param, byte[] weights);
    private static native void free(long model);
    private static native void replay(long model, byte[] vectors);
    private static native byte[] name(int label);
    private static native int pointCount();
    private static native byte[] mask(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns);
    private static native float[] run(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns, boolean raw, double least);
}
