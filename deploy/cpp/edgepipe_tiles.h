// Detection on overlapping tiles of a large image, in the upright image's pixels.
#ifndef EDGEPIPE_TILES_H
#define EDGEPIPE_TILES_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

constexpr double kEdgeMargin = 0.02, kDuplicateOverlap = 0.5, kCutPenalty = 0.5;

inline std::vector<std::array<double, 2>> tile_spans(int side, int tile) {
    const int length = std::min(tile, side), steps = int(std::ceil((side - length) / (length * (1 - kTileOverlap))));
    std::vector<std::array<double, 2>> spans;
    for (long long n = 0; n <= steps; ++n) {
        const double start = double(n * (side - length) / std::max(steps, 1));
        spans.push_back({{start, start + length}});
    }
    return spans;
}

// Returns the whole image, and then its tiles if it needs more than one.
inline std::vector<Rect> tile_views(const Image& image) {
    std::vector<Rect> views = {{{0, 0, double(image.upright_width()), double(image.upright_height())}}};
    if (!kTileWidth || (image.upright_width() <= kTileWidth && image.upright_height() <= kTileHeight)) return views;
    for (const auto& down : tile_spans(image.upright_height(), kTileHeight))
        for (const auto& across : tile_spans(image.upright_width(), kTileWidth))
            views.push_back({{across[0], down[0], across[1], down[1]}});
    return views;
}

// Returns a part of an image, without copying it.
inline Image crop(const Image& image, const Rect& view) {
    Answer box = {0, "", 0, float(view[0]), float(view[1]), float(view[2]), float(view[3]), {}};
    rotate_to_buffer(image, box);
    const unsigned char* corner = image.data + int(box.y1) * image.row_bytes() + int(box.x1) * image.pixel_bytes();
    return Image(corner, int(box.x2 - box.x1), int(box.y2 - box.y1), image.format, int(image.row_bytes()), image.turns);
}

inline Rect box_intersection(const Rect& a, const Rect& b) {
    return {{std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])}};
}

inline double box_area(const Rect& a) { return std::max(a[2] - a[0], 0.0) * std::max(a[3] - a[1], 0.0); }

// What one view shows of an object.
struct TileDetection {
    int label;
    size_t view;
    double score;
    Rect box, bounds;
    std::array<bool, 4> cut;
    const Answer* source;

    bool is_cut() const { return cut[0] || cut[1] || cut[2] || cut[3]; }
    double penalised_score() const { return score * (is_cut() ? kCutPenalty : 1); }
    double trust() const { return score * (is_cut() || !view ? kCutPenalty : 1); }

    // Judged only by what both views see.
    bool is_duplicate(const TileDetection& other) const {
        const Rect shared_view = box_intersection(bounds, other.bounds), a = box_intersection(box, shared_view), b = box_intersection(other.box, shared_view);
        const double shared = box_area(box_intersection(a, b));
        return label == other.label && view != other.view && shared > kDuplicateOverlap * (box_area(a) + box_area(b) - shared);
    }

    bool extend_cut_sides(const TileDetection& duplicate) {
        bool has_grown = false;
        for (int side = 0; side < 4 && duplicate.score >= kCutPenalty * kCutPenalty * score; ++side) {
            if (!cut[side] || (duplicate.bounds[side] - bounds[side]) * (side < 2 ? -1 : 1) <= 0) continue;
            box[side] = duplicate.box[side], bounds[side] = duplicate.bounds[side], cut[side] = duplicate.cut[side];
            has_grown = true;
        }
        return has_grown;
    }
};

// Returns the most trusted first. An object small enough to lie whole in a tile is left to the tiles.
inline std::vector<TileDetection> rank_tile_detections(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers) {
    const double tile[] = {views[1][2], views[1][3]};
    std::vector<TileDetection> detections;
    for (size_t view = 0; view < views.size(); ++view) {
        const Rect& bounds = views[view];
        for (const Answer& a : answers[view]) {
            if (!view && a.x2 - a.x1 <= kTileOverlap * tile[0] && a.y2 - a.y1 <= kTileOverlap * tile[1]) continue;
            TileDetection detection = {a.label, view, a.score, {{a.x1 + bounds[0], a.y1 + bounds[1], a.x2 + bounds[0], a.y2 + bounds[1]}}, bounds, {}, &a};
            for (int side = 0; side < 4; ++side)
                detection.cut[side] = (detection.box[side] - bounds[side]) * (side < 2 ? 1 : -1) <= kEdgeMargin * tile[side % 2] && bounds[side] != views[0][side];
            detections.push_back(detection);
        }
    }
    std::stable_sort(detections.begin(), detections.end(), [](const TileDetection& a, const TileDetection& b) { return a.trust() > b.trust(); });
    return detections;
}

// Merges the answers of all the views into one.
inline std::vector<Answer> merge_tile_predictions(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
    std::vector<TileDetection> ranked = rank_tile_detections(views, answers);
    std::vector<Answer> kept;
    for (size_t n = 0; n < ranked.size(); ++n) {
        TileDetection best = ranked[n];
        for (bool has_grown = true; has_grown;) {
            const auto duplicates = std::stable_partition(ranked.begin() + n + 1, ranked.end(), [&](const TileDetection& p) { return !best.is_duplicate(p); });
            has_grown = false;
            for (auto duplicate = duplicates; duplicate != ranked.end(); ++duplicate) has_grown = best.extend_cut_sides(*duplicate) || has_grown;
            ranked.erase(duplicates, ranked.end());
        }
        const double score = best.penalised_score();
        const Rect& b = best.box;
        if (score >= class_threshold(threshold, best.label))
            kept.push_back({best.label, kClasses[best.label], float(score), float(b[0]), float(b[1]), float(b[2]), float(b[3]), {}});
    }
    keep_best(kept, kept.size());
    return kept;
}

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_TILES_H
