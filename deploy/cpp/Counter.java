package edgepipe;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Counts tracked objects by their centres, in the buffer's pixels. Its methods throw IllegalStateException when they fail. */
public final class Counter implements AutoCloseable {
    public static final class Event {
        public final String name, label;
        public final long id;
        public final boolean isIn;
        /** The seconds spent in a zone that it leaves, and otherwise 0. */
        public final double stay;

        private Event(String name, double[] values, int at) {
            this.name = name;
            id = (long) values[at + 1];
            label = EdgePipe.className((int) values[at + 2]);
            isIn = values[at + 3] != 0;
            stay = values[at + 4];
        }
    }

    static {
        System.loadLibrary("edgepipe");
    }

    private long counter = make();
    private final List<String> names = new ArrayList<>();  // the native side knows each by its place here
    private final Map<List<Object>, Long> counts = new LinkedHashMap<>();

    /** "In" is to the right of its direction: downwards, for a line from left to right. */
    public synchronized void addLine(String name, double x1, double y1, double x2, double y2) {
        add(name, true, new double[] {x1, y1, x2, y2});
    }

    /** {@code corners} are x, y, x, y, ... */
    public synchronized void addZone(String name, double... corners) {
        add(name, false, Objects.requireNonNull(corners));
    }

    /** Counts one frame, and returns its events. */
    public synchronized List<Event> update(List<Tracker.Tracked> tracked, double seconds) {
        double[] rows = new double[8 * tracked.size()];
        for (int n = 0; n < tracked.size(); n++) {
            Tracker.Tracked t = tracked.get(n);
            double[] row = {t.id, t.label, t.answer.x1, t.answer.y1, t.answer.x2, t.answer.y2, t.originX, t.originY};
            System.arraycopy(row, 0, rows, 8 * n, 8);
        }
        double[] values = update(counter, rows, seconds);
        List<Event> events = new ArrayList<>();
        for (int at = 0; at < values.length; at += 5) events.add(new Event(names.get((int) values[at]), values, at));
        for (Event e : events) counts.put(key(e.name, e.label, e.isIn), count(e.name, e.label, e.isIn) + 1);
        return events;
    }

    public synchronized long count(String name, String label, boolean isIn) {
        Long count = counts.get(key(name, label, isIn));
        return count == null ? 0 : count;
    }

    /** Returns each id in a zone, with its seconds there so far. */
    public synchronized Map<Long, Double> inside(String zone) {
        double[] values = inside(counter, names.indexOf(zone));
        Map<Long, Double> stays = new LinkedHashMap<>();
        for (int at = 0; at < values.length; at += 2) stays.put((long) values[at], values[at + 1]);
        return stays;
    }

    @Override
    public synchronized void close() {
        free(counter);
        counter = 0;
    }

    private static List<Object> key(Object... parts) {
        return java.util.Arrays.asList(parts);
    }

    private void add(String name, boolean isLine, double[] points) {
        add(counter, names.contains(name) ? names.indexOf(name) : names.size(), isLine, points);
        names.add(name);
    }

    private static native long make();
    private static native void free(long counter);
    private static native void add(long counter, int number, boolean isLine, double[] points);
    private static native double[] update(long counter, double[] rows, double seconds);
    private static native double[] inside(long counter, int number);
}
