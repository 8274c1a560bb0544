// Rotated boxes, in the upright image's pixels.
#ifndef EDGEPIPE_ROTATED_H
#define EDGEPIPE_ROTATED_H

#include <complex>

#include "edgepipe_boxes.h"

namespace edgepipe {
namespace detail {

using Complex = std::complex<double>;
using Quad = std::array<Complex, 4>;  // the corners, each x + iy
constexpr double kMaxLogFactor = 8;

inline double cross(Complex a, Complex b) { return a.real() * b.imag() - a.imag() * b.real(); }
inline double rotated_area(const Quad& q) { return std::abs(cross(q[1] - q[0], q[3] - q[0])); }

// Returns the mean height of a straight line from one height to another, clipped to between 0 and 1.
inline double mean_height(double start, double end) {
    const double low = clip(start, 0, 1), high = clip(end, 0, 1);
    if (std::abs(end - start) < 1e-9) return low;
    return ((high - low) * (high + low) / 2 + std::max(end, 1.0) - std::max(start, 1.0)) / (end - start);
}

// Seen along its own sides, `b` is the unit square. This adds up the area under each edge of `a` within that.
inline double rotated_intersection(const Quad& a, const Quad& b) {
    const Complex along = b[1] - b[0], across = b[3] - b[0];
    const double area = cross(along, across);
    double total = 0;
    for (int n = 0; n < 4 && area != 0; ++n) {
        const Complex from = a[n] - b[0], to = a[(n + 1) % 4] - b[0];
        const double x = cross(from, across) / area, y = cross(along, from) / area;
        const double next_x = cross(to, across) / area, left = clip(x, 0, 1), right = clip(next_x, 0, 1);
        if (left == right) continue;
        const double slope = (cross(along, to) / area - y) / (next_x - x);
        total += (right - left) * mean_height(y + slope * (left - x), y + slope * (right - x));
    }
    return std::abs(total * area);
}

inline Quad decode_corners(const Candidate& c, const Tensor& map, const Frame& frame) {
    const Complex stretch(value_at(map, c, 1), value_at(map, c, 2)), square(value_at(map, c, 3), value_at(map, c, 4));
    const Complex rotation = std::polar(1.0, std::arg(square + stretch * stretch) / 4);
    const double aspect = std::exp(clip((stretch * std::conj(rotation * rotation)).real(), -kMaxLogFactor, kMaxLogFactor) / 2);
    const double size = std::sqrt((c.x2 - c.x1) * (c.y2 - c.y1)) * std::exp(clip(value_at(map, c, 0), -kMaxLogFactor, kMaxLogFactor));
    Quad corners;
    for (int n = 0; n < 4; ++n) {
        const Complex offset = Complex(n == 1 || n == 2 ? aspect : -aspect, (n < 2 ? -1 : 1) / aspect) * size * rotation;
        corners[n] = {frame.photo_x((c.x1 + c.x2 + offset.real()) / 2), frame.photo_y((c.y1 + c.y2 + offset.imag()) / 2)};
    }
    return corners;
}

inline Answer rotated_answer(int label, float score, const Quad& corners) {
    Answer a(label, kClasses[label], score, 3e38f, 3e38f, -3e38f, -3e38f);
    for (const Complex& corner : corners) {
        const float x = float(corner.real()), y = float(corner.imag());
        a.corners.push_back({x, y, score});
        a.x1 = std::min(a.x1, x), a.y1 = std::min(a.y1, y), a.x2 = std::max(a.x2, x), a.y2 = std::max(a.y2, y);
    }
    return a;
}

inline std::vector<size_t> rotated_nms(const std::vector<Answer>& boxes, const std::vector<Quad>& corners) {
    return greedy_nms(boxes.size(), kMaxAnswers, [&](size_t better, size_t worse) -> bool {
        if (boxes[better].label != boxes[worse].label) return false;
        const double shared = rotated_intersection(corners[better], corners[worse]);
        return shared > kNmsIou * (rotated_area(corners[better]) + rotated_area(corners[worse]) - shared);
    });
}

struct RotatedKind : BoxesKind {
    static constexpr Task task = Task::RotatedBoxes;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Frame frame(image);
        std::vector<Answer> boxes, kept;
        std::vector<Quad> corners;
        for (const Candidate& c : top_candidates(candidates_from_maps(outputs, threshold), frame, boxes))
            corners.push_back(decode_corners(c, outputs[kLevels + c.level], frame));
        for (const size_t row : rotated_nms(boxes, corners)) kept.push_back(rotated_answer(boxes[row].label, boxes[row].score, corners[row]));
        return kept;
    }

    // Rotated boxes can't be pieced together, so of those that show one object, the most trusted stays.
    static std::vector<Answer> merge_tile_predictions(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
        const std::vector<TileDetection> ranked = rank_tile_detections(views, answers);
        std::vector<Quad> corners(ranked.size());
        for (size_t row = 0; row < ranked.size(); ++row) {
            const TileDetection& d = ranked[row];
            for (int n = 0; n < 4; ++n) corners[row][n] = {d.source->corners[n].x + d.bounds[0], d.source->corners[n].y + d.bounds[1]};
        }
        const auto is_duplicate = [&](size_t a, size_t b) {
            return ranked[a].label == ranked[b].label && ranked[a].view != ranked[b].view &&
                   rotated_intersection(corners[a], corners[b]) > kDuplicateOverlap * std::min(rotated_area(corners[a]), rotated_area(corners[b]));
        };
        std::vector<Answer> kept;
        for (const size_t row : greedy_nms(ranked.size(), ranked.size(), is_duplicate)) {
            const double score = ranked[row].penalised_score();
            if (score >= class_threshold(threshold, ranked[row].label)) kept.push_back(rotated_answer(ranked[row].label, float(score), corners[row]));
        }
        keep_best(kept, kept.size());
        return kept;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_ROTATED_H
