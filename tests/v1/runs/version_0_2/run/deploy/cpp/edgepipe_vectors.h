// Replays the test vectors: what each step gave when the bundle was proven. The limits are those of infer.py.
#ifndef EDGEPIPE_VECTORS_H
#define EDGEPIPE_VECTORS_H

#include <cstdlib>

#include "edgepipe_answers.h"
#include "edgepipe_counter.h"

namespace edgepipe {
namespace detail {

constexpr double kMostLevels = 2.01, kMeanLevels = 0.25, kNearAbsolute = 2e-3, kNearRelative = 1e-5, kSamePixels = 0.995;

// The records of one case, or those before the first.
struct Records {
    struct Record {
        std::string name;
        const char* data;
        size_t size;
    };
    std::vector<Record> all;

    const Record* find(const char* name) const {
        for (const Record& record : all)
            if (record.name == name) return &record;
        return nullptr;
    }

    std::string bytes(const char* name) const {
        const Record* record = find(name);
        return record ? std::string(record->data, record->size) : "";
    }

    Tensor floats(const char* name) const {
        const Record* record = find(name);
        Tensor values(record ? record->size / sizeof(float) : 0);
        if (!values.empty()) std::memcpy(values.data(), record->data, record->size);
        return values;
    }
};

// The data must have passed matches(), so its form is known to be right.
inline std::vector<Records> read_vectors(const char* cursor, size_t size) {
    const char* const end = cursor + size;
    std::vector<Records> groups(1);
    for (cursor = std::find(cursor, end, '\n') + 1; cursor < end;) {
        const char *space = std::find(cursor, end, ' '), *data = std::find(cursor, end, '\n') + 1;
        const Records::Record record = {std::string(cursor, space), data, size_t(std::strtoull(space, nullptr, 10))};
        if (record.name == "case") groups.emplace_back();
        groups.back().all.push_back(record);
        cursor = data + record.size;
    }
    return groups;
}

inline std::string joined(const char* const* names, int count) {
    std::string text;
    for (int n = 0; n < count; ++n) text.append(names[n], std::strlen(names[n]) + 1);
    return text;
}

// A set of outputs for each view. Empty if the values are not whole sets.
inline std::vector<std::vector<Tensor>> split_outputs(const Tensor& values) {
    std::vector<std::vector<Tensor>> views;
    for (size_t at = 0; at < values.size();) {
        views.emplace_back();
        for (const Blob& blob : kOutputs) {
            if (at + blob.size() > values.size()) return {};
            views.back().emplace_back(values.begin() + at, values.begin() + at + blob.size());
            at += blob.size();
        }
    }
    return views;
}

// The relative L2 error of the worst output.
inline double relative_error(const std::vector<Tensor>& found, const std::vector<Tensor>& wanted) {
    double worst = 0;
    for (size_t n = 0; n < wanted.size(); ++n) {
        double difference = 0, length = 1e-24;
        for (size_t at = 0; at < wanted[n].size(); ++at) {
            difference += finite(found[n][at]) ? std::pow(double(found[n][at]) - wanted[n][at], 2) : 1e100;
            length += std::pow(double(wanted[n][at]), 2);
        }
        worst = std::max(worst, std::sqrt(difference / length));
    }
    return worst;
}

inline bool same_input(const Tensor& found, const Tensor& wanted) {
    if (found.size() != wanted.size()) return false;
    double total = 0;
    for (size_t at = 0; at < found.size(); ++at) {
        const double levels = std::abs((double(found[at]) - wanted[at]) / kScale[at / (size_t(kHeight) * kWidth)]);
        if (!(levels <= kMostLevels)) return false;
        total += levels;
    }
    return total <= kMeanLevels * double(found.size());
}

// The numbers of an answer that follow its class: its score, then its box and whatever else it has.
inline Tensor numbers(const Answer& answer, const Image& image) {
    Tensor row(1, answer.score);
    if (kHasBoxes) row.insert(row.end(), {answer.x1, answer.y1, answer.x2, answer.y2});
    for (const Point& point : answer.points) row.insert(row.end(), {point.x, point.y, point.score});
    for (const Point& corner : answer.corners) row.insert(row.end(), {corner.x, corner.y});
    for (const float value : Kind::fingerprint(answer, image)) row.push_back(value);
    return row;
}

inline bool is_twin(const Answer& answer, const Tensor& own, const float* row) {
    for (size_t n = 0; n < own.size(); ++n)
        if (!(std::abs(own[n] - row[n + 1]) <= kNearAbsolute + kNearRelative * std::abs(row[n + 1]))) return false;
    return row[0] >= 0 && row[0] < kClassCount && !std::strcmp(answer.name, kClasses[int(row[0])]);
}

// Near ties may come in either order, and a class with a few pixels of a mask may be missing.
inline bool same_rows(const std::vector<Answer>& answers, const Tensor& rows, const Image& image) {
    if (answers.empty()) return rows.empty();
    const size_t length = 1 + numbers(answers[0], image).size();
    if (rows.size() % length) return false;
    std::vector<char> matched(rows.size() / length);
    for (const Answer& answer : answers) {
        const Tensor own = numbers(answer, image);
        bool lonely = true;
        for (size_t row = 0; row < matched.size(); ++row) {
            if (!is_twin(answer, own, &rows[row * length])) continue;
            matched[row] = true;
            lonely = false;
        }
        if (lonely && !(answer.score <= kNearAbsolute)) return false;
    }
    for (size_t row = 0; row < matched.size(); ++row)
        if (!matched[row] && rows[row * length + 1] > kNearAbsolute) return false;
    return true;
}

inline bool same_mask(const Mask& found, const std::string& wanted) {
    if (found.size() != wanted.size()) return false;
    size_t same = 0;
    for (size_t at = 0; at < found.size(); ++at) same += found[at] == static_cast<unsigned char>(wanted[at]);
    return double(same) >= kSamePixels * double(found.size());
}

// Several sets of outputs are those of the whole image and of its tiles.
inline Error replay_decoding(const Records& stored, const Image& image, const std::vector<std::vector<Tensor>>& views, double threshold) {
    const Error differs = "decoding gives another answer";
    size_t used = 0;
    const auto network = [&](const Image&, std::vector<Tensor>& outputs) -> Error {
        if (used == views.size()) return differs;
        outputs = views[used++];
        return nullptr;
    };
    std::vector<Answer> answers;
    if (Error error = views.size() == 1 ? decode(views[0], image, answers, threshold) : answer(network, image, answers, threshold))
        return error;
    if (!same_rows(answers, stored.floats("rows"), image)) return differs;
    const std::string picture = stored.bytes("mask") + stored.bytes("heat");  // a kind has one at most
    return Kind::has_mask && !same_mask(Kind::mask(views[0], image, threshold), picture) ? differs : nullptr;
}

// A few seconds of detections must give the stored ids and events. Labels and names are numbers there.
inline Error replay_sequence(const Records& stored, double threshold) {
    const Tensor rows = stored.floats("sequence"), line = stored.floats("line"), zone = stored.floats("zone");
    Tracker tracker(threshold);
    Counter counter;
    counter.add_line("0", line[0], line[1], line[2], line[3]);
    counter.add_zone("1", std::vector<double>(zone.begin(), zone.end()));
    Tensor tracks, counted;
    for (size_t at = 0, frame = 0; at < rows.size(); ++frame) {
        const size_t first = at / 7;
        const float seconds = rows[at];
        std::vector<Answer> answers;
        for (; at < rows.size() && rows[at] == seconds; at += 7)
            answers.push_back({int(rows[at + 1]), "", rows[at + 2], rows[at + 3], rows[at + 4], rows[at + 5], rows[at + 6], {}});
        std::vector<Tracked> tracked;
        std::vector<Event> events;
        if (Error error = tracker.update(answers, seconds, tracked)) return error;
        if (Error error = counter.update(tracked, seconds, events)) return error;
        for (const Tracked& t : tracked) tracks.insert(tracks.end(), {float(first + t.index), float(t.id), float(t.label)});
        for (const Event& e : events) counted.insert(counted.end(), {float(frame), float(e.name == "1"), float(e.id), float(e.label), float(e.is_in)});
    }
    if (tracks != stored.floats("tracks")) return "tracking gives other ids";
    return counted == stored.floats("events") ? nullptr : "counting gives other events";
}

// Takes each step from the stored result of the one before. `check_network(input, outputs)` returns an Error.
template <class CheckNetwork>
Error replay(const void* data, size_t size, CheckNetwork check_network) {
    if (!matches(kVectors, data, size)) return "self_test.vectors is missing, cut or from another model";
    const std::vector<Records> groups = read_vectors(static_cast<const char*>(data), size);
    if (groups[0].bytes("classes") != joined(kClasses, kClassCount) || groups[0].bytes("points") != joined(kPoints, kPointCount))
        return "the classes or points are not the proven ones, in their order";
    for (size_t n = 1; n < groups.size(); ++n) {
        const Records& stored = groups[n];
        const Tensor about = stored.floats("case");  // height, width and score threshold
        std::string pixels = stored.bytes("image");
        pixels.resize(size_t(about[0]) * size_t(about[1]) * 3);  // blank, if only outputs are stored
        const Image image(reinterpret_cast<const unsigned char*>(pixels.data()), int(about[1]), int(about[0]));
        const std::vector<std::vector<Tensor>> views = split_outputs(stored.floats("outputs"));
        if (stored.find("image")) {
            const Tensor wanted = stored.floats("input");
            Tensor input;
            if (Error error = preprocess(image, input)) return error;
            if (!same_input(input, wanted)) return "preprocessing gives another input";
            if (Error error = views.empty() ? nullptr : check_network(wanted, views[0])) return error;
        }
        if (Error error = stored.find("rows") ? replay_decoding(stored, image, views, about[2]) : nullptr) return error;
        if (Error error = kHasBoxes && stored.find("sequence") ? replay_sequence(stored, about[2]) : nullptr) return error;
    }
    return nullptr;
}

}  // namespace detail

// Replays the bundle's self_test.vectors through preprocessing and decoding. Returns the first step that differs.
inline Error replay(const void* data, size_t size) {
    return detail::replay(data, size, [](const Tensor&, const std::vector<Tensor>&) -> Error { return nullptr; });
}

}  // namespace edgepipe

#endif  // EDGEPIPE_VECTORS_H
