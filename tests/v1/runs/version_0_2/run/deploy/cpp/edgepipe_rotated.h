// Rotated boxes, in the upright image's pixels.
#ifndef EDGEPIPE_ROTATED_H
#define EDGEPIPE_ROTATED_H

#include <complex>

#include "edgepipe_boxes.h"

namespace edgepipe {
namespace detail {

using Complex = std::complex<double>;
using Quad = std::array<Complex, 4>;  // the corners, each x + iy
constexpr double kMostLog = 8;

inline double held(double value, double low, double high) { return std::min(std::max(value, low), high); }
inline double cross(Complex a, Complex b) { return a.real() * b.imag() - a.imag() * b.real(); }
inline double area(const Quad& q) { return std::abs(cross(q[1] - q[0], q[3] - q[0])); }

// Of a straight line from one height to another, held between 0 and 1.
inline double mean_height(double start, double end) {
    const double low = held(start, 0, 1), high = held(end, 0, 1);
    if (std::abs(end - start) < 1e-9) return low;
    return ((high - low) * (high + low) / 2 + std::max(end, 1.0) - std::max(start, 1.0)) / (end - start);
}

// Seen along its own sides, `b` is the unit square. This adds up the area under each edge of `a` within that.
inline double shared_area(const Quad& a, const Quad& b) {
    const Complex along = b[1] - b[0], across = b[3] - b[0];
    const double whole = cross(along, across);
    double total = 0;
    for (int n = 0; n < 4 && whole != 0; ++n) {
        const Complex from = a[n] - b[0], to = a[(n + 1) % 4] - b[0];
        const double x = cross(from, across) / whole, y = cross(along, from) / whole;
        const double next_x = cross(to, across) / whole, left = held(x, 0, 1), right = held(next_x, 0, 1);
        if (left == right) continue;
        const double slope = (cross(along, to) / whole - y) / (next_x - x);
        total += (right - left) * mean_height(y + slope * (left - x), y + slope * (right - x));
    }
    return std::abs(total * whole);
}

inline Quad turned_corners(const Candidate& c, const Tensor& map, const Placement& place) {
    const Complex stretch(value_at(map, c, 1), value_at(map, c, 2)), square(value_at(map, c, 3), value_at(map, c, 4));
    const Complex turn = std::polar(1.0, std::arg(square + stretch * stretch) / 4);
    const double aspect = std::exp(held((stretch * std::conj(turn * turn)).real(), -kMostLog, kMostLog) / 2);
    const double size = std::sqrt((c.x2 - c.x1) * (c.y2 - c.y1)) * std::exp(held(value_at(map, c, 0), -kMostLog, kMostLog));
    Quad corners;
    for (int n = 0; n < 4; ++n) {
        const Complex offset = Complex(n == 1 || n == 2 ? aspect : -aspect, (n < 2 ? -1 : 1) / aspect) * size * turn;
        corners[n] = {place.photo_x((c.x1 + c.x2 + offset.real()) / 2), place.photo_y((c.y1 + c.y2 + offset.imag()) / 2)};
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

struct RotatedKind : BoxesKind {
    static constexpr Task task = Task::RotatedBoxes;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Placement place(image);
        std::vector<Candidate> found = map_candidates(outputs, threshold);
        std::stable_sort(found.begin(), found.end(), [](const Candidate& a, const Candidate& b) { return a.value > b.value; });
        std::vector<Answer> kept;
        std::vector<Quad> shapes;
        size_t tried = 0;
        for (const Candidate& c : found) {
            const Answer upright = in_photo(c, place);
            if (!(upright.x2 > upright.x1 && upright.y2 > upright.y1)) continue;
            if (tried++ == kMaxCandidates || kept.size() == kMaxAnswers) break;
            const Quad own = turned_corners(c, outputs[kLevels + c.level], place);
            bool is_hidden = false;
            for (size_t n = 0; n < kept.size() && !is_hidden; ++n) {
                const double shared = kept[n].label == c.label ? shared_area(shapes[n], own) : 0;
                is_hidden = shared > kNmsIou * (area(shapes[n]) + area(own) - shared);
            }
            if (is_hidden) continue;
            kept.push_back(rotated_answer(c.label, upright.score, own));
            shapes.push_back(own);
        }
        return kept;
    }

    // A rotated box can't be pieced together, so of those that show one object, the most trusted stays.
    static std::vector<Answer> joined(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
        std::vector<std::pair<Piece, Quad>> kept;
        std::vector<Answer> found;
        for (const Piece& piece : pieces(views, answers)) {
            Quad own;
            for (int n = 0; n < 4; ++n) own[n] = {piece.source->corners[n].x + piece.seen[0], piece.source->corners[n].y + piece.seen[1]};
            const auto hides = [&](const std::pair<Piece, Quad>& better) {
                return better.first.label == piece.label && better.first.view != piece.view &&
                       shared_area(better.second, own) > kSameObject * std::min(area(better.second), area(own));
            };
            if (std::any_of(kept.begin(), kept.end(), hides)) continue;
            kept.emplace_back(piece, own);
            const double score = piece.score * (piece.is_cut() ? kDoubtful : 1);
            if (score >= threshold) found.push_back(rotated_answer(piece.label, float(score), own));
        }
        keep_best(found, found.size());
        return found;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_ROTATED_H
