// Counting tracked objects at lines and in zones, by their centres. It does what infer.py's Counter does.
//
//     edgepipe::Counter counter;
//     counter.add_line("door", 0, 200, 640, 200);  // "in" is to the right of its direction: here, downwards
//     counter.update(tracked, seconds, events);
#ifndef EDGEPIPE_COUNTER_H
#define EDGEPIPE_COUNTER_H

#include <map>

#include "edgepipe_tracker.h"

namespace edgepipe {

struct Event {
    std::string name;  // of the line or zone
    long long id;
    int label;
    bool is_in;
    double seconds, stay;  // the stay is 0 but for leaving a zone
};

struct Count {
    long long in = 0, out = 0;
};

namespace detail {

constexpr double kMargin = 0.35, kSettleSeconds = 0.5, kSettleMargin = 0.15, kRememberedSeconds = 30;

struct Line {
    double x1, y1, x2, y2;

    double normal_x() const { return (y1 - y2) / std::hypot(x2 - x1, y2 - y1); }
    double normal_y() const { return (x2 - x1) / std::hypot(x2 - x1, y2 - y1); }
    double signed_distance(double x, double y) const { return (x - x1) * normal_x() + (y - y1) * normal_y(); }
    double projection(double x, double y) const { return ((x - x1) * (x2 - x1) + (y - y1) * (y2 - y1)) / (square(x2 - x1) + square(y2 - y1)); }

    // Returns 1 for a straight step that goes in between the ends, -1 for one that goes out, and otherwise 0.
    int crossing(double from_x, double from_y, double x, double y) const {
        const double before = signed_distance(from_x, from_y), after = signed_distance(x, y);
        if ((before > 0) == (after > 0)) return 0;
        const double along = (projection(from_x, from_y) * after - projection(x, y) * before) / (after - before);
        return along < 0 || along > 1 ? 0 : after > 0 ? 1 : -1;
    }

    double distance(double x, double y) const {
        const double along = clip(projection(x, y), 0, 1);
        return std::hypot(x - x1 - along * (x2 - x1), y - y1 - along * (y2 - y1));
    }
};

struct Stay {
    double since;
    int label;
};

struct Zone {
    std::string name;
    std::vector<Line> edges;
    std::map<long long, Stay> stays;

    bool contains(double x, double y) const {
        bool inside = false;
        for (const Line& e : edges) inside ^= (e.y1 > y) != (e.y2 > y) && x < e.x1 + (y - e.y1) * (e.x2 - e.x1) / (e.y2 - e.y1);
        return inside;
    }

    bool is_near(double x, double y, double reach) const {
        return std::any_of(edges.begin(), edges.end(), [&](const Line& edge) { return edge.distance(x, y) <= reach; });
    }
};

struct Side {
    bool is_in;     // where it last clearly was
    int crossings;  // since then: those that went in, less those that went out
};

struct ObjectState {
    long long id;
    int label;
    double x, y, width, height, last_seen;
    std::vector<Side> sides;
};

}  // namespace detail

class Counter {
public:
    Error add_line(const std::string& name, double x1, double y1, double x2, double y2) {
        if (!detail::is_finite(float(x1 + y1 + x2 + y2)) || (x1 == x2 && y1 == y2)) return "a line needs two different ends";
        if (Error error = add_name(name)) return error;
        lines_.push_back({name, {x1, y1, x2, y2}});
        return nullptr;
    }

    // `corners` are x, y, x, y, ...
    Error add_zone(const std::string& name, const std::vector<double>& corners) {
        detail::Zone zone = {name, {}, {}};
        for (size_t n = 0, size = corners.size(); size % 2 == 0 && n < size; n += 2) {
            const detail::Line edge = {corners[n], corners[n + 1], corners[(n + 2) % size], corners[(n + 3) % size]};
            if (!detail::is_finite(float(edge.x1 + edge.y1))) return "a zone's corners must be finite";
            if (edge.x1 != edge.x2 || edge.y1 != edge.y2) zone.edges.push_back(edge);
        }
        if (zone.edges.size() < 3) return "a zone needs three or more corners";
        if (Error error = add_name(name)) return error;
        zones_.push_back(zone);
        return nullptr;
    }

    // Returns the counts by the name of a line or zone, and then by label.
    const std::map<std::string, std::map<int, Count>>& counts() const { return counts_; }

    // Returns each id in a zone, with its seconds there so far.
    std::map<long long, double> inside(const std::string& name) const {
        std::map<long long, double> dwell_times;
        for (const detail::Zone& zone : zones_)
            for (const auto& stay : zone.stays)
                if (zone.name == name) dwell_times[stay.first] = clock_.now - stay.second.since;
        return dwell_times;
    }

    // Counts one frame, and gives its events. An object that is lost inside a zone for six seconds has left it.
    Error update(const std::vector<Tracked>& tracked, double seconds, std::vector<Event>& events) {
        events.clear();
        if (Error error = clock_.advance(seconds)) return error;
        for (const Tracked& object : tracked) {
            if (object.id < 0) continue;
            const double x = (double(object.x1) + object.x2) / 2, y = (double(object.y1) + object.y2) / 2;
            detail::ObjectState& state = state_of(object);
            for (size_t n = 0; n < lines_.size(); ++n) state.sides[n].crossings += lines_[n].second.crossing(state.x, state.y, x, y);
            state.x = x, state.y = y, state.width = double(object.x2) - object.x1, state.height = double(object.y2) - object.y1;
            state.label = object.label, state.last_seen = seconds;
            for (size_t n = 0; n < lines_.size(); ++n) update_line(state, n, detail::kMargin, events);
            for (detail::Zone& zone : zones_) update_zone(state, zone, events);
        }
        settle_unseen_objects(events);
        return nullptr;
    }

private:
    Error add_name(const std::string& name) {
        if (clock_.now != detail::kNever) return "lines and zones come before the first frame";
        if (counts_.count(name)) return "each line and zone needs a name of its own";
        counts_[name];
        return nullptr;
    }

    detail::ObjectState& state_of(const Tracked& object) {
        if (!objects_.count(object.id)) {
            detail::ObjectState state = {object.id, object.label, object.origin_x, object.origin_y, 0, 0, clock_.now, {}};
            for (const auto& line : lines_) state.sides.push_back({line.second.signed_distance(state.x, state.y) > 0, 0});
            objects_[object.id] = state;
        }
        return objects_[object.id];
    }

    void update_line(detail::ObjectState& state, size_t number, double margin, std::vector<Event>& events) {
        const detail::Line& line = lines_[number].second;
        detail::Side& side = state.sides[number];
        const double distance = line.signed_distance(state.x, state.y);
        if (std::abs(distance) <= margin * (std::abs(line.normal_x()) * state.width + std::abs(line.normal_y()) * state.height)) return;
        if (side.is_in != (distance > 0) && side.crossings * distance > 0) count(lines_[number].first, state.id, state.label, distance > 0, 0, events);
        side = {distance > 0, 0};
    }

    void update_zone(const detail::ObjectState& state, detail::Zone& zone, std::vector<Event>& events) {
        const bool is_inside = zone.contains(state.x, state.y), is_staying = zone.stays.count(state.id);
        if (is_inside && !is_staying) {
            zone.stays[state.id] = {clock_.now, state.label};
            count(zone.name, state.id, state.label, true, 0, events);
        } else if (!is_inside && is_staying && !zone.is_near(state.x, state.y, detail::kMargin * std::min(state.width, state.height))) {
            leave_zone(state, zone, events);
        }
    }

    void leave_zone(const detail::ObjectState& state, detail::Zone& zone, std::vector<Event>& events) {
        count(zone.name, state.id, zone.stays[state.id].label, false, state.last_seen - zone.stays[state.id].since, events);
        zone.stays.erase(state.id);
    }

    void settle_unseen_objects(std::vector<Event>& events) {
        for (auto at = objects_.begin(); at != objects_.end();) {
            detail::ObjectState& state = at->second;
            const double unseen = clock_.now - state.last_seen;
            for (size_t n = 0; n < lines_.size() && unseen > detail::kSettleSeconds; ++n)
                if (state.sides[n].crossings) update_line(state, n, detail::kSettleMargin, events);
            for (detail::Zone& zone : zones_)
                if (unseen > clock_.patience && zone.stays.count(state.id)) leave_zone(state, zone, events);
            at = unseen > clock_.patience && unseen > detail::kRememberedSeconds ? objects_.erase(at) : std::next(at);
        }
    }

    void count(const std::string& name, long long id, int label, bool is_in, double stay, std::vector<Event>& events) {
        ++(is_in ? counts_[name][label].in : counts_[name][label].out);
        events.push_back({name, id, label, is_in, clock_.now, stay});
    }

    std::vector<std::pair<std::string, detail::Line>> lines_;
    std::vector<detail::Zone> zones_;
    std::map<long long, detail::ObjectState> objects_;
    std::map<std::string, std::map<int, Count>> counts_;
    detail::FrameClock clock_;
};

}  // namespace edgepipe

#endif  // EDGEPIPE_COUNTER_H
