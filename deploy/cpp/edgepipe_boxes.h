// A detector's answers.
#ifndef EDGEPIPE_BOXES_H
#define EDGEPIPE_BOXES_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

inline float overlap(const Answer& a, const Answer& b) {
    const float shared = std::max(0.f, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
                         std::max(0.f, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

// Boxes in the upright image, with their logits as scores.
inline std::vector<Answer> candidates(const std::vector<Tensor>& maps, const Image& image, double threshold) {
    const Placement place(image);
    threshold = std::min(std::max(threshold, 1e-30), 1 - 1e-9);
    const double least = std::log(threshold / (1 - threshold));
    const auto undo = [](double value, int corner, int scaled, int side) {
        return float(std::min(std::max((value - corner) * side / scaled, 0.0), double(side)));
    };
    std::vector<Answer> found;
    for (size_t level = 0; level < kOutputCount; ++level) {
        const int columns = kOutputs[level].dims[2], cells = kOutputs[level].dims[1] * columns;
        const float *map = maps[level].data(), stride = kStrides[level];
        for (int label = 0; label < kOutputs[level].dims[0] - 4; ++label) {
            for (int cell = 0; cell < cells; ++cell) {
                const float logit = map[(4 + label) * cells + cell];
                if (logit < least) continue;
                const double x = cell % columns + 0.5, y = cell / columns + 0.5;
                const Answer box = {
                    label, kClasses[label], logit,
                    undo((x - map[cell]) * stride, place.left, place.width, image.upright_width()),
                    undo((y - map[cells + cell]) * stride, place.top, place.height, image.upright_height()),
                    undo((x + map[2 * cells + cell]) * stride, place.left, place.width, image.upright_width()),
                    undo((y + map[3 * cells + cell]) * stride, place.top, place.height, image.upright_height())};
                if (box.x2 > box.x1 && box.y2 > box.y1) found.push_back(box);
            }
        }
    }
    keep_best(found, kMaxCandidates);
    return found;
}

inline std::vector<Answer> boxes(const std::vector<Tensor>& maps, const Image& image, double threshold) {
    std::vector<Answer> kept;
    for (const Answer& box : candidates(maps, image, threshold)) {
        const auto hides = [&](const Answer& better) { return better.label == box.label && overlap(better, box) > kNmsIou; };
        if (kept.size() + 1 <= kMaxAnswers && std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(box);
    }
    for (Answer& box : kept) {
        box.score = 1 / (1 + std::exp(-box.score));
        float width = float(image.upright_width()), height = float(image.upright_height());
        for (int turn = 0; turn < image.turns; ++turn) {  // back to the buffer, anticlockwise
            box = {box.label, box.name, box.score, box.y1, width - box.x2, box.y2, width - box.x1};
            std::swap(width, height);
        }
    }
    return kept;
}

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_BOXES_H
