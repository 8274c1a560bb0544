// A detector's answers, in the upright image's pixels.
#ifndef EDGEPIPE_BOXES_H
#define EDGEPIPE_BOXES_H

#include "edgepipe_tiles.h"

namespace edgepipe {

constexpr bool kTable = detail::same_text(kTaskName, "yolo_detection");

namespace detail {

// A pair of cell and class that reaches the threshold. Its box is in the input's pixels.
struct Candidate {
    int label, level, cell;
    float value;  // its logit or, in a table, its score
    double x1, y1, x2, y2;
};

inline std::vector<Candidate> map_candidates(const std::vector<Tensor>& maps, double threshold) {
    threshold = std::min(std::max(threshold, 1e-30), 1 - 1e-9);
    const double least = std::log(threshold / (1 - threshold));
    std::vector<Candidate> found;
    for (int level = 0; level < kLevels; ++level) {
        const int columns = kOutputs[level].dims[2], cells = kOutputs[level].dims[1] * columns;
        const float *map = maps[level].data(), stride = kStrides[level];
        for (int label = 0; label < kClassCount; ++label) {
            for (int cell = 0; cell < cells; ++cell) {
                const float logit = map[(4 + label) * cells + cell];
                if (logit < least) continue;
                const double x = cell % columns + 0.5, y = cell / columns + 0.5;
                found.push_back({label, level, cell, logit, (x - map[cell]) * stride, (y - map[cells + cell]) * stride,
                                 (x + map[2 * cells + cell]) * stride, (y + map[3 * cells + cell]) * stride});
            }
        }
    }
    return found;
}

// A table has a column for each cell: centre, size, then a score for each class.
inline std::vector<Candidate> table_candidates(const Tensor& table, double threshold) {
    const int cells = kOutputs[0].dims[1];
    std::vector<Candidate> found;
    for (int label = 0; label < kClassCount; ++label) {
        for (int cell = 0; cell < cells; ++cell) {
            const float score = table[(4 + label) * cells + cell];
            if (score < threshold) continue;
            const double x = table[cell], y = table[cells + cell];
            const double across = table[2 * cells + cell] / 2, down = table[3 * cells + cell] / 2;
            found.push_back({label, 0, cell, score, x - across, y - down, x + across, y + down});
        }
    }
    return found;
}

// A map's value in the candidate's cell.
inline double value_at(const Tensor& map, const Candidate& c, int channel) {
    return map[size_t(channel) * kOutputs[c.level].dims[1] * kOutputs[c.level].dims[2] + c.cell];
}

inline Answer in_photo(const Candidate& c, const Placement& place) {
    const auto x = [&](double value) { return float(std::min(std::max(place.photo_x(value), 0.0), double(place.photo_width))); };
    const auto y = [&](double value) { return float(std::min(std::max(place.photo_y(value), 0.0), double(place.photo_height))); };
    return {c.label, kClasses[c.label], kTable ? c.value : sigmoid(c.value), x(c.x1), y(c.y1), x(c.x2), y(c.y2), {}};
}

inline float overlap(const Answer& a, const Answer& b) {
    const float shared = std::max(0.f, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
                         std::max(0.f, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

// The boxes that NMS keeps, best first. `sources` gets the candidate of each.
inline std::vector<Answer> boxes(const std::vector<Tensor>& outputs, const Image& image, double threshold,
                                 std::vector<Candidate>* sources = nullptr) {
    const Placement place(image);
    std::vector<Candidate> found = kTable ? table_candidates(outputs[0], threshold) : map_candidates(outputs, threshold);
    std::stable_sort(found.begin(), found.end(), [](const Candidate& a, const Candidate& b) { return a.value > b.value; });
    std::vector<Answer> kept;
    size_t tried = 0;
    for (const Candidate& candidate : found) {
        const Answer box = in_photo(candidate, place);
        if (!(box.x2 > box.x1 && box.y2 > box.y1)) continue;
        if (tried++ == kMaxCandidates || kept.size() == kMaxAnswers) break;
        const auto hides = [&](const Answer& better) { return better.label == box.label && overlap(better, box) > kNmsIou; };
        if (std::any_of(kept.begin(), kept.end(), hides)) continue;
        kept.push_back(box);
        if (sources) sources->push_back(candidate);
    }
    return kept;
}

struct BoxesKind : KindBase {
    static constexpr Task task = Task::Detection;
    static constexpr bool has_boxes = true;
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        return boxes(outputs, image, threshold);
    }
    static std::vector<Answer> joined(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
        return join(views, answers, threshold);
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_BOXES_H
