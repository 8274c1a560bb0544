package edgepipe;

import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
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
        public final float[][] points;
        /** x and y of a rotated box's four corners. */
        public final float[][] corners;
        /** An instance's mask, as COCO's run lengths: outside and inside in turn, down each column of the buffer. */
        public final int[] runs;
        /** That mask's pixels. */
        public final long area;
        /** An inspector's score, whose threshold is 1. */
        public final float anomaly;
        /** The boxes that reach it, the most anomalous first. */
        public final float[][] regions;
        /** "", or why it can't judge the picture: "dark", "bright" or "blurred". The label is then never good. */
        public final String unusable;

        private Answer(DoubleBuffer values) {
            label = (int) values.get();
            name = className(label);
            score = (float) values.get();
            x1 = (float) values.get();
            y1 = (float) values.get();
            x2 = (float) values.get();
            y2 = (float) values.get();
            area = (long) values.get();
            points = rows(values, 3);
            corners = rows(values, 2);
            runs = new int[(int) values.get()];
            for (int n = 0; n < runs.length; n++) runs[n] = (int) values.get();
            anomaly = (float) values.get();
            unusable = new String[] {"", "dark", "bright", "blurred"}[(int) values.get()];
            regions = rows(values, 4);
        }

        private static float[][] rows(DoubleBuffer values, int length) {
            float[][] rows = new float[(int) values.get()][length];
            for (float[] row : rows) for (int n = 0; n < length; n++) row[n] = (float) values.get();
            return rows;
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

    /** Returns the answers for a direct buffer, best first. {@code turns} clockwise quarter turns make it upright. */
    public synchronized List<Answer> run(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return run(pixels, width, height, format, stride, turns, scoreThreshold());
    }

    /** Returns the answers that have at least that score. For tags, -1 gives every tag. */
    public synchronized List<Answer> run(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns, double threshold) {
        DoubleBuffer values = DoubleBuffer.wrap(run(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns, threshold));
        List<Answer> answers = new ArrayList<>();
        while (values.hasRemaining()) answers.add(new Answer(values));
        return answers;
    }

    /** Returns a segmenter's class number, or an inspector's heat, for each pixel of the buffer, row by row. Read each as {@code value & 0xff}. */
    public synchronized byte[] mask(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return mask(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns);
    }

    /** Returns the model's own threshold. Given to a detector or a Tracker, it stands for the threshold of each class. */
    public static native double scoreThreshold();

    public static String className(int number) {
        return new String(name(number), StandardCharsets.UTF_8);
    }

    /** Returns the raw outputs, one after another, as the manifest describes them. */
    public synchronized float[] outputs(ByteBuffer pixels, int width, int height, Pixels format, int stride, int turns) {
        return outputs(model, Objects.requireNonNull(pixels), width, height, format.ordinal(), stride, turns);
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
    private static native byte[] mask(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns);
    private static native float[] outputs(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns);
    private static native double[] run(long model, ByteBuffer pixels, int width, int height, int format, int stride, int turns, double threshold);
}
