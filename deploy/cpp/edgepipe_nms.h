// Non-maximum suppression (NMS) within each class, for boxes that come best first. rotated_nms is in edgepipe_rotated.h.
#ifndef EDGEPIPE_NMS_H
#define EDGEPIPE_NMS_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

// Returns the rows that no better kept row suppresses. `suppresses(better, worse)` judges a pair of rows.
template <class Suppresses>
std::vector<size_t> greedy_nms(size_t count, size_t max_kept, Suppresses suppresses) {
    std::vector<size_t> kept;
    for (size_t row = 0; row < count && kept.size() < max_kept; ++row)
        if (std::none_of(kept.begin(), kept.end(), [&](size_t better) { return suppresses(better, row); })) kept.push_back(row);
    return kept;
}

// In float, as OpenCV's NMS compares in Python.
inline float float_iou(const Answer& a, const Answer& b) {
    const float shared = std::max(0.f, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
                         std::max(0.f, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

inline std::vector<size_t> nms(const std::vector<Answer>& boxes) {
    return greedy_nms(boxes.size(), kMaxAnswers, [&](size_t better, size_t worse) {
        return boxes[better].label == boxes[worse].label && float_iou(boxes[better], boxes[worse]) > kNmsIou;
    });
}

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_NMS_H
