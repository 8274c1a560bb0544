// An inspector's answer: one verdict, with its score and its regions. Its heat map comes as a Mask.
#ifndef EDGEPIPE_ANOMALY_H
#define EDGEPIPE_ANOMALY_H

#include "edgepipe_masks.h"

namespace edgepipe {
namespace detail {

constexpr int kRows = kOutputs[0].dims[1], kColumns = kOutputs[0].dims[2];

inline std::vector<double> ratios(const Tensor& oddness, double threshold) {
    std::vector<double> found;
    for (const float value : oddness) found.push_back(std::max(double(value), 0.0) / std::max(threshold, 1e-6));
    return found;
}

// The box of each group of touching cells that reach the threshold, with its highest ratio as its score.
inline std::vector<Answer> odd_regions(std::vector<double> left, const Image& image) {
    const Placement place(image);
    const auto x = [&](int column) { return float(std::min(std::max(place.photo_x(double(column) * kWidth / kColumns), 0.0), double(place.photo_width))); };
    const auto y = [&](int row) { return float(std::min(std::max(place.photo_y(double(row) * kHeight / kRows), 0.0), double(place.photo_height))); };
    std::vector<Answer> found;
    for (int first = 0; first < kRows * kColumns; ++first) {
        if (left[first] < 1) continue;
        Answer region(0, "", 0, 3e38f, 3e38f, 0, 0);
        for (std::vector<int> waiting(1, first); !waiting.empty();) {
            const int cell = waiting.back(), row = cell / kColumns, column = cell % kColumns;
            waiting.pop_back();
            if (left[cell] < 1) continue;
            region.score = std::max(region.score, float(left[cell]));
            region.x1 = std::min(region.x1, x(column)), region.x2 = std::max(region.x2, x(column + 1));
            region.y1 = std::min(region.y1, y(row)), region.y2 = std::max(region.y2, y(row + 1));
            left[cell] = 0;
            for (int r = std::max(row - 1, 0); r <= std::min(row + 1, kRows - 1); ++r)
                for (int c = std::max(column - 1, 0); c <= std::min(column + 1, kColumns - 1); ++c) waiting.push_back(r * kColumns + c);
        }
        turn_back(image, region);
        found.push_back(region);
    }
    keep_best(found, found.size());
    return found;
}

struct AnomalyKind : KindBase {
    static constexpr Task task = Task::Anomaly;
    static constexpr bool has_mask = true;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const std::vector<double> each = ratios(outputs[0], threshold);
        const double anomaly = *std::max_element(each.begin(), each.end());
        Answer verdict(anomaly >= 1, kClasses[anomaly >= 1], float(std::max(anomaly, 1.0) / (1 + anomaly)));
        verdict.anomaly = float(anomaly);
        for (const Answer& region : odd_regions(each, image)) verdict.regions.push_back({{region.x1, region.y1, region.x2, region.y2}});
        return {verdict};
    }

    // From 0 to 255 on a scale that never saturates, with the threshold at 128.
    static Mask mask(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Placement place(image);
        std::vector<double> levels = ratios(outputs[0], threshold);
        for (double& level : levels) level = 256 * level / (1 + level);
        const std::vector<Between> across = between(place.photo_width, place.width, place.left, kWidth, kColumns);
        const std::vector<Between> down = between(place.photo_height, place.height, place.top, kHeight, kRows);
        const auto in_row = [&](int row, const Between& at) {
            const double* own = &levels[size_t(row) * kColumns];
            return own[at.first] + (own[at.second] - own[at.first]) * at.share;
        };
        Mask heat(size_t(image.width) * image.height);
        for (size_t y = 0; y < down.size(); ++y) {
            for (size_t x = 0; x < across.size(); ++x) {
                const double upper = in_row(down[y].first, across[x]), lower = in_row(down[y].second, across[x]);
                float column = x + 0.5f, row = y + 0.5f;
                turn_back(image, column, row);
                heat[size_t(row) * image.width + size_t(column)] = static_cast<unsigned char>(std::min(upper + (lower - upper) * down[y].share, 255.0));
            }
        }
        return heat;
    }

    static Tensor fingerprint(const Answer& verdict, const Image&) {
        Tensor numbers = {verdict.anomaly, float(verdict.regions.size()), 0, 0, 0, 0};
        for (const std::array<float, 4>& region : verdict.regions)
            for (int side = 0; side < 4; ++side) numbers[2 + side] += region[side];
        return numbers;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_ANOMALY_H
