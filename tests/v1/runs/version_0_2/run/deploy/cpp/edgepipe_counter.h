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

constexpr double kMargin = 0.35, kRememberedSeconds = 30;

struct Line {
    double x1, y1, x2, y2;

    double across() const { return (y1 - y2) / std::hypot(x2 - x1, y2 - y1); }
    double down() const { return (x2 - x1) / std::hypot(x2 - x1, y2 - y1); }
    double depth(double x, double y) const { return (x - x1) * across() + (y - y1) * down(); }
    double share(double x, double y) const { return ((x - x1) * (x2 - x1) + (y - y1) * (y2 - y1)) / (square(x2 - x1) + square(y2 - y1)); }

    // 1 for a straight step that goes in between the ends, -1 for one that goes out, and otherwise 0.
    int crossing(double from_x, double from_y, double x, double y) const {
        const double before = depth(from_x, from_y), after = depth(x, y);
        if ((before > 0) == (after > 0)) return 0;
        const double along = (share(from_x, from_y) * after - share(x, y) * before) / (after - before);
        return along < 0 || along > 1 ? 0 : after > 0 ? 1 : -1;
    }

    double distance(double x, double y) const {
        const double along = std::min(std::max(share(x, y), 0.0), 1.0);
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

    bool holds(double x, double y) const {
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

struct Visitor {
    double x, y, seen;
    std::vector<Side> sides;
};

}  // namespace detail

class Counter {
public:
    Error add_line(const std::string& name, double x1, double y1, double x2, double y2) {
        if (!detail::finite(float(x1 + y1 + x2 + y2)) || (x1 == x2 && y1 == y2)) return "a line needs two different ends";
        if (Error error = add_name(name)) return error;
        lines_.push_back({name, {x1, y1, x2, y2}});
        return nullptr;
    }

    // `corners` are x, y, x, y, ...
    Error add_zone(const std::string& name, const std::vector<double>& corners) {
        detail::Zone zone = {name, {}, {}};
        for (size_t n = 0, size = corners.size(); size % 2 == 0 && n < size; n += 2) {
            const detail::Line edge = {corners[n], corners[n + 1], corners[(n + 2) % size], corners[(n + 3) % size]};
            if (!detail::finite(float(edge.x1 + edge.y1))) return "a zone's corners must be finite";
            if (edge.x1 != edge.x2 || edge.y1 != edge.y2) zone.edges.push_back(edge);
        }
        if (zone.edges.size() < 3) return "a zone needs three or more corners";
        if (Error error = add_name(name)) return error;
        zones_.push_back(zone);
        return nullptr;
    }

    // By the name of a line or zone, and then by label.
    const std::map<std::string, std::map<int, Count>>& counts() const { return counts_; }

    // Each id in a zone, with its seconds there so far.
    std::map<long long, double> inside(const std::string& name) const {
        std::map<long long, double> found;
        for (const detail::Zone& zone : zones_)
            for (const auto& stay : zone.stays)
                if (zone.name == name) found[stay.first] = now_ - stay.second.since;
        return found;
    }

    // The frame's events. An object that is lost inside a zone has left it.
    Error update(const std::vector<Tracked>& tracked, double seconds, std::vector<Event>& events) {
        events.clear();
        if (!(seconds >= now_ && detail::finite(float(seconds)))) return "time must go on";
        now_ = seconds;
        for (const Tracked& object : tracked) {
            const double x = (double(object.x1) + object.x2) / 2, y = (double(object.y1) + object.y2) / 2;
            detail::Visitor& visitor = visitor_of(object);
            visitor.seen = seconds;
            for (size_t n = 0; n < lines_.size(); ++n) pass_line(visitor, n, object, x, y, events);
            for (detail::Zone& zone : zones_) pass_zone(zone, object, x, y, events);
            visitor.x = x, visitor.y = y;
        }
        drop_the_lost(events);
        return nullptr;
    }

private:
    Error add_name(const std::string& name) {
        if (now_ != detail::kNever) return "lines and zones come before the first frame";
        if (counts_.count(name)) return "each line and zone needs a name of its own";
        counts_[name];
        return nullptr;
    }

    detail::Visitor& visitor_of(const Tracked& object) {
        if (!visitors_.count(object.id)) {
            detail::Visitor visitor = {object.origin_x, object.origin_y, now_, {}};
            for (const auto& line : lines_) visitor.sides.push_back({line.second.depth(visitor.x, visitor.y) > 0, 0});
            visitors_[object.id] = visitor;
        }
        return visitors_[object.id];
    }

    void pass_line(detail::Visitor& visitor, size_t number, const Tracked& object, double x, double y, std::vector<Event>& events) {
        const detail::Line& line = lines_[number].second;
        detail::Side& side = visitor.sides[number];
        side.crossings += line.crossing(visitor.x, visitor.y, x, y);
        const double depth = line.depth(x, y), width = double(object.x2) - object.x1, height = double(object.y2) - object.y1;
        if (std::abs(depth) <= detail::kMargin * (std::abs(line.across()) * width + std::abs(line.down()) * height)) return;
        if (side.is_in != (depth > 0) && side.crossings * depth > 0) count(lines_[number].first, object.id, object.label, depth > 0, 0, events);
        side = {depth > 0, 0};
    }

    void pass_zone(detail::Zone& zone, const Tracked& object, double x, double y, std::vector<Event>& events) {
        const bool is_held = zone.holds(x, y), is_staying = zone.stays.count(object.id);
        const double reach = detail::kMargin * std::min(double(object.x2) - object.x1, double(object.y2) - object.y1);
        if (is_held && !is_staying) {
            zone.stays[object.id] = {now_, object.label};
            count(zone.name, object.id, object.label, true, 0, events);
        } else if (!is_held && is_staying && !zone.is_near(x, y, reach)) {
            leave(zone, object.id, events);
        }
    }

    void leave(detail::Zone& zone, long long id, std::vector<Event>& events) {
        count(zone.name, id, zone.stays[id].label, false, visitors_[id].seen - zone.stays[id].since, events);
        zone.stays.erase(id);
    }

    void drop_the_lost(std::vector<Event>& events) {
        for (detail::Zone& zone : zones_) {
            for (auto stay = zone.stays.begin(); stay != zone.stays.end();) {
                const long long id = (stay++)->first;
                if (now_ - visitors_[id].seen > detail::kLostSeconds) leave(zone, id, events);
            }
        }
        for (auto at = visitors_.begin(); at != visitors_.end();)
            at = now_ - at->second.seen > detail::kRememberedSeconds ? visitors_.erase(at) : std::next(at);
    }

    void count(const std::string& name, long long id, int label, bool is_in, double stay, std::vector<Event>& events) {
        ++(is_in ? counts_[name][label].in : counts_[name][label].out);
        events.push_back({name, id, label, is_in, now_, stay});
    }

    std::vector<std::pair<std::string, detail::Line>> lines_;
    std::vector<detail::Zone> zones_;
    std::map<long long, detail::Visitor> visitors_;
    std::map<std::string, std::map<int, Count>> counts_;
    double now_ = detail::kNever;
};

}  // namespace edgepipe

#endif  // EDGEPIPE_COUNTER_H
