// Replays the test vectors: what each step gave when the bundle was proven. The limits are those of infer.py.
#ifndef EDGEPIPE_VECTORS_H
#define EDGEPIPE_VECTORS_H

#include <cstdlib>

#include "edgepipe_answers.h"
#include "edgepipe_counter.h"

namespace edgepipe {
namespace detail {

constexpr double kMaxLevelError = 2.01, kMaxMeanLevelError = 0.25, kMinSamePixels = 0.995;
constexpr double kAbsoluteTolerance = 2e-3, kRelativeTolerance = 1e-5;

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

inline std::string encode_names(const char* const* names, int count) {
    std::string text;
    for (int n = 0; n < count; ++n) text.append(names[n], std::strlen(names[n]) + 1);
    return text;
}

// Returns a set of outputs for each view, or none if the values are not whole sets.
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

// Returns the relative L2 error of the worst output.
inline double relative_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
    double worst = 0;
    for (size_t n = 0; n < expected.size(); ++n) {
        double difference = 0, length = 1e-24;
        for (size_t at = 0; at < expected[n].size(); ++at) {
            difference += is_finite(actual[n][at]) ? std::pow(double(actual[n][at]) - expected[n][at], 2) : 1e100;
            length += std::pow(double(expected[n][at]), 2);
        }
        worst = std::max(worst, std::sqrt(difference / length));
    }
    return worst;
}

inline bool is_same_input(const Tensor& actual, const Tensor& expected) {
    if (actual.size() != expected.size()) return false;
    double total = 0;
    for (size_t at = 0; at < actual.size(); ++at) {
        const double levels = std::abs((double(actual[at]) - expected[at]) / kScale[at / (size_t(kHeight) * kWidth)]);
        if (!(levels <= kMaxLevelError)) return false;
        total += levels;
    }
    return total <= kMaxMeanLevelError * double(actual.size());
}

// Returns the numbers of an answer that follow its class: its score, then its box and whatever else it has.
inline Tensor encode_answer(const Answer& answer, const Image& image) {
    Tensor row(1, answer.score);
    if (kHasBoxes) row.insert(row.end(), {answer.x1, answer.y1, answer.x2, answer.y2});
    for (const Point& point : answer.points) row.insert(row.end(), {point.x, point.y, point.score});
    for (const Point& corner : answer.corners) row.insert(row.end(), {corner.x, corner.y});
    for (const float value : Kind::fingerprint(answer, image)) row.push_back(value);
    return row;
}

inline bool is_same_row(const Answer& answer, const Tensor& values, const float* row) {
    for (size_t n = 0; n < values.size(); ++n)
        if (!(std::abs(values[n] - row[n + 1]) <= kAbsoluteTolerance + kRelativeTolerance * std::abs(row[n + 1]))) return false;
    return row[0] >= 0 && row[0] < kClassCount && !std::strcmp(answer.name, kClasses[int(row[0])]);
}

// Near ties may come in either order, and a class with a few pixels of a mask may be missing.
inline bool is_same_answer(const std::vector<Answer>& answers, const Tensor& rows, const Image& image) {
    if (answers.empty()) return rows.empty();
    const size_t length = 1 + encode_answer(answers[0], image).size();
    if (rows.size() % length) return false;
    std::vector<char> matched(rows.size() / length);
    for (const Answer& answer : answers) {
        const Tensor values = encode_answer(answer, image);
        bool is_unmatched = true;
        for (size_t row = 0; row < matched.size(); ++row) {
            if (!is_same_row(answer, values, &rows[row * length])) continue;
            matched[row] = true;
            is_unmatched = false;
        }
        if (is_unmatched && !(answer.score <= kAbsoluteTolerance)) return false;
    }
    for (size_t row = 0; row < matched.size(); ++row)
        if (!matched[row] && rows[row * length + 1] > kAbsoluteTolerance) return false;
    return true;
}

inline bool is_same_mask(const Mask& actual, const std::string& expected) {
    if (actual.size() != expected.size()) return false;
    size_t same = 0;
    for (size_t at = 0; at < actual.size(); ++at) same += actual[at] == static_cast<unsigned char>(expected[at]);
    return double(same) >= kMinSamePixels * double(actual.size());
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
    if (!is_same_answer(answers, stored.floats("rows"), image)) return differs;
    const std::string picture = stored.bytes("mask") + stored.bytes("heat");  // a kind has one at most
    return Kind::has_mask && !is_same_mask(Kind::mask(views[0], image, threshold), picture) ? differs : nullptr;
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
    if (groups[0].bytes("classes") != encode_names(kClasses, kClassCount) || groups[0].bytes("points") != encode_names(kPoints, kPointCount))
        return "the classes or points are not the proven ones, in their order";
    for (size_t n = 1; n < groups.size(); ++n) {
        const Records& stored = groups[n];
        const Tensor header = stored.floats("case");  // height, width and score threshold
        std::string pixels = stored.bytes("image");
        pixels.resize(size_t(header[0]) * size_t(header[1]) * 3);  // blank, if only outputs are stored
        const Image image(reinterpret_cast<const unsigned char*>(pixels.data()), int(header[1]), int(header[0]));
        const std::vector<std::vector<Tensor>> views = split_outputs(stored.floats("outputs"));
        if (stored.find("image")) {
            const Tensor expected = stored.floats("input");
            Tensor input;
            if (Error error = preprocess(image, input)) return error;
            if (!is_same_input(input, expected)) return "preprocessing gives another input";
            if (Error error = views.empty() ? nullptr : check_network(expected, views[0])) return error;
        }
        const double threshold = stored.find("thresholds") ? kScoreThreshold : header[2];
        if (Error error = stored.find("rows") ? replay_decoding(stored, image, views, threshold) : nullptr) return error;
        if (Error error = kHasBoxes && stored.find("sequence") ? replay_sequence(stored, header[2]) : nullptr) return error;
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
