package edgepipe;

import java.util.ArrayList;
import java.util.List;

/** Gives each object an id that it keeps while it is in view. Its methods throw IllegalStateException when they fail. */
public final class Tracker implements AutoCloseable {
    public static final class Tracked {
        public final EdgePipe.Answer answer;
        public final long id;
        /** The class that its track has mostly had, which may not be this answer's. */
        public final String name;
        final double label, originX, originY;

        private Tracked(EdgePipe.Answer answer, double[] values, int at) {
            this.answer = answer;
            id = (long) values[at + 1];
            label = values[at + 2];
            name = EdgePipe.className((int) label);
            originX = values[at + 3];
            originY = values[at + 4];
        }
    }

    static {
        System.loadLibrary("edgepipe");
    }

    private long tracker;

    /** A detection with a score from {@code threshold} is trusted; EdgePipe.scoreThreshold() is the model's own. */
    public Tracker(double threshold) {
        tracker = make(threshold);
    }

    /** Returns the score threshold to run the model at: weak detections keep tracks alive. */
    public synchronized double leastScore() {
        return leastScore(tracker);
    }

    /** Returns the frame's confirmed objects. {@code seconds} is its time on any clock. */
    public synchronized List<Tracked> update(List<EdgePipe.Answer> answers, double seconds) {
        double[] rows = new double[6 * answers.size()];
        for (int n = 0; n < answers.size(); n++) {
            EdgePipe.Answer a = answers.get(n);
            System.arraycopy(new double[] {a.label, a.score, a.x1, a.y1, a.x2, a.y2}, 0, rows, 6 * n, 6);
        }
        double[] values = update(tracker, rows, seconds);
        List<Tracked> tracked = new ArrayList<>();
        for (int at = 0; at < values.length; at += 5) tracked.add(new Tracked(answers.get((int) values[at]), values, at));
        return tracked;
    }

    @Override
    public synchronized void close() {
        free(tracker);
        tracker = 0;
    }

    private static native long make(double threshold);
    private static native void free(long tracker);
    private static native double leastScore(long tracker);
    private static native double[] update(long tracker, double[] rows, double seconds);
}
