// A detector's answers, in the upright image's pixels.
#ifndef EDGEPIPE_BOXES_H
#define EDGEPIPE_BOXES_H

#include "edgepipe_nms.h"
#include "edgepipe_tiles.h"

namespace edgepipe {

constexpr bool kTable = detail::is_same_text(kTaskName, "yolo_detection");

namespace detail {

// A pair of cell and class that reaches the threshold. Its box is in the input's pixels.
struct Candidate {
    int label, level, cell;
    float value;  // its logit or, in a table, its score
    double x1, y1, x2, y2;
};

inline std::vector<Candidate> candidates_from_maps(const std::vector<Tensor>& maps, double threshold) {
    std::vector<Candidate> candidates;
    for (int level = 0; level < kLevels; ++level) {
        const int columns = kOutputs[level].dims[2], cells = kOutputs[level].dims[1] * columns;
        const float *map = maps[level].data(), stride = kStrides[level];
        for (int label = 0; label < kClassCount; ++label) {
            const double min_score = clip(class_threshold(threshold, label), 1e-30, 1 - 1e-9);
            const double min_logit = std::log(min_score / (1 - min_score));
            for (int cell = 0; cell < cells; ++cell) {
                const float logit = map[(4 + label) * cells + cell];
                if (logit < min_logit) continue;
                const double x = cell % columns + 0.5, y = cell / columns + 0.5;
                candidates.push_back({label, level, cell, logit, (x - map[cell]) * stride, (y - map[cells + cell]) * stride,
                                 (x + map[2 * cells + cell]) * stride, (y + map[3 * cells + cell]) * stride});
            }
        }
    }
    return candidates;
}

// A table has a column for each cell: centre, size, then a score for each class.
inline std::vector<Candidate> candidates_from_table(const Tensor& table, double threshold) {
    const int cells = kOutputs[0].dims[1];
    std::vector<Candidate> candidates;
    for (int label = 0; label < kClassCount; ++label) {
        for (int cell = 0; cell < cells; ++cell) {
            const float score = table[(4 + label) * cells + cell];
            if (score < class_threshold(threshold, label)) continue;
            const double x = table[cell], y = table[cells + cell];
            const double half_width = table[2 * cells + cell] / 2, half_height = table[3 * cells + cell] / 2;
            candidates.push_back({label, 0, cell, score, x - half_width, y - half_height, x + half_width, y + half_height});
        }
    }
    return candidates;
}

// Returns a map's value in the candidate's cell.
inline double value_at(const Tensor& map, const Candidate& c, int channel) {
    return map[size_t(channel) * kOutputs[c.level].dims[1] * kOutputs[c.level].dims[2] + c.cell];
}

inline Answer clip_to_photo(const Candidate& c, const Frame& frame) {
    const auto x = [&](double value) { return float(clip(frame.photo_x(value), 0, frame.photo_width)); };
    const auto y = [&](double value) { return float(clip(frame.photo_y(value), 0, frame.photo_height)); };
    return {c.label, kClasses[c.label], kTable ? c.value : sigmoid(c.value), x(c.x1), y(c.y1), x(c.x2), y(c.y2), {}};
}

// Returns the best candidates that lie in the photo, best first. `boxes` gets the box of each, clipped to the photo.
inline std::vector<Candidate> top_candidates(std::vector<Candidate> candidates, const Frame& frame, std::vector<Answer>& boxes) {
    std::stable_sort(candidates.begin(), candidates.end(), [](const Candidate& a, const Candidate& b) { return a.value > b.value; });
    std::vector<Candidate> top;
    for (size_t n = 0; n < candidates.size() && top.size() != kMaxCandidates; ++n) {
        const Answer box = clip_to_photo(candidates[n], frame);
        if (!(box.x2 > box.x1 && box.y2 > box.y1)) continue;
        top.push_back(candidates[n]);
        boxes.push_back(box);
    }
    return top;
}

// Returns the boxes that are left after clipping and NMS, best first. `sources` gets the candidate of each.
inline std::vector<Answer> select_boxes(const std::vector<Tensor>& outputs, const Image& image, double threshold,
                                        std::vector<Candidate>* sources = nullptr) {
    std::vector<Answer> boxes, kept;
    const std::vector<Candidate> candidates = top_candidates(
        kTable ? candidates_from_table(outputs[0], threshold) : candidates_from_maps(outputs, threshold), Frame(image), boxes);
    for (const size_t row : nms(boxes)) {
        kept.push_back(boxes[row]);
        if (sources) sources->push_back(candidates[row]);
    }
    return kept;
}

struct BoxesKind : KindBase {
    static constexpr Task task = Task::Detection;
    static constexpr bool has_boxes = true;
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        return select_boxes(outputs, image, threshold);
    }
    static std::vector<Answer> merge_tile_predictions(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
        return detail::merge_tile_predictions(views, answers, threshold);
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_BOXES_H
