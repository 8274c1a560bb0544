// Detection on overlapping tiles of a large image, in the upright image's pixels.
#ifndef EDGEPIPE_TILES_H
#define EDGEPIPE_TILES_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

constexpr double kSeam = 0.02, kSameObject = 0.5, kDoubtful = 0.5;

inline std::vector<std::array<double, 2>> spans(int side, int tile) {
    const int length = std::min(tile, side), steps = int(std::ceil((side - length) / (length * (1 - kTileOverlap))));
    std::vector<std::array<double, 2>> found;
    for (long long n = 0; n <= steps; ++n) {
        const double start = double(n * (side - length) / std::max(steps, 1));
        found.push_back({{start, start + length}});
    }
    return found;
}

// The whole image, and then its tiles if it needs more than one.
inline std::vector<Rect> views(const Image& image) {
    std::vector<Rect> found = {{{0, 0, double(image.upright_width()), double(image.upright_height())}}};
    if (!kTileWidth || (image.upright_width() <= kTileWidth && image.upright_height() <= kTileHeight)) return found;
    for (const auto& down : spans(image.upright_height(), kTileHeight))
        for (const auto& across : spans(image.upright_width(), kTileWidth))
            found.push_back({{across[0], down[0], across[1], down[1]}});
    return found;
}

// A part of an image, without copying it.
inline Image part(const Image& image, const Rect& view) {
    Answer box = {0, "", 0, float(view[0]), float(view[1]), float(view[2]), float(view[3]), {}};
    turn_back(image, box);
    const unsigned char* corner = image.data + int(box.y1) * image.row_bytes() + int(box.x1) * image.pixel_bytes();
    return Image(corner, int(box.x2 - box.x1), int(box.y2 - box.y1), image.format, int(image.row_bytes()), image.turns);
}

inline Rect meet(const Rect& a, const Rect& b) {
    return {{std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])}};
}

inline double area(const Rect& a) { return std::max(a[2] - a[0], 0.0) * std::max(a[3] - a[1], 0.0); }

// What one view shows of an object.
struct Piece {
    int label;
    size_t view;
    double score;
    Rect box, seen;
    std::array<bool, 4> cut;
    const Answer* source;

    bool is_cut() const { return cut[0] || cut[1] || cut[2] || cut[3]; }
    double rank() const { return score * (is_cut() || !view ? kDoubtful : 1); }

    // Judged only by what both views see.
    bool is_twin(const Piece& other) const {
        const Rect both = meet(seen, other.seen), a = meet(box, both), b = meet(other.box, both);
        const double shared = area(meet(a, b));
        return label == other.label && view != other.view && shared > kSameObject * (area(a) + area(b) - shared);
    }

    bool grow_by(const Piece& twin) {
        bool grown = false;
        for (int side = 0; side < 4 && twin.score >= kDoubtful * kDoubtful * score; ++side) {
            if (!cut[side] || (twin.seen[side] - seen[side]) * (side < 2 ? -1 : 1) <= 0) continue;
            box[side] = twin.box[side], seen[side] = twin.seen[side], cut[side] = twin.cut[side];
            grown = true;
        }
        return grown;
    }
};

inline std::vector<Piece> pieces(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers) {
    const double tile[] = {views[1][2], views[1][3]};
    std::vector<Piece> found;
    for (size_t view = 0; view < views.size(); ++view) {
        const Rect& seen = views[view];
        for (const Answer& a : answers[view]) {
            if (!view && a.x2 - a.x1 <= kTileOverlap * tile[0] && a.y2 - a.y1 <= kTileOverlap * tile[1]) continue;
            Piece piece = {a.label, view, a.score, {{a.x1 + seen[0], a.y1 + seen[1], a.x2 + seen[0], a.y2 + seen[1]}}, seen, {}, &a};
            for (int side = 0; side < 4; ++side)
                piece.cut[side] = (piece.box[side] - seen[side]) * (side < 2 ? 1 : -1) <= kSeam * tile[side % 2] && seen[side] != views[0][side];
            found.push_back(piece);
        }
    }
    std::stable_sort(found.begin(), found.end(), [](const Piece& a, const Piece& b) { return a.rank() > b.rank(); });
    return found;
}

// One answer from those of all the views.
inline std::vector<Answer> join(const std::vector<Rect>& views, const std::vector<std::vector<Answer>>& answers, double threshold) {
    std::vector<Piece> all = pieces(views, answers);
    std::vector<Answer> kept;
    for (size_t n = 0; n < all.size(); ++n) {
        Piece own = all[n];
        for (bool grown = true; grown;) {
            const auto twins = std::stable_partition(all.begin() + n + 1, all.end(), [&](const Piece& p) { return !own.is_twin(p); });
            grown = false;
            for (auto twin = twins; twin != all.end(); ++twin) grown = own.grow_by(*twin) || grown;
            all.erase(twins, all.end());
        }
        const double score = own.score * (own.is_cut() ? kDoubtful : 1);
        const Rect& b = own.box;
        if (score >= threshold)
            kept.push_back({own.label, kClasses[own.label], float(score), float(b[0]), float(b[1]), float(b[2]), float(b[3]), {}});
    }
    keep_best(kept, kept.size());
    return kept;
}

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_TILES_H
