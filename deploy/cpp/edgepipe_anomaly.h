// Anomaly detection's answer: one verdict, with its score and its regions. Its heat map comes as a Mask.
#ifndef EDGEPIPE_ANOMALY_H
#define EDGEPIPE_ANOMALY_H

#include "edgepipe_masks.h"

namespace edgepipe {
namespace detail {

constexpr int kRows = kOutputs[0].dims[1], kColumns = kOutputs[0].dims[2];
constexpr int kSecond = kOutputCount > 1 ? 1 : 0;
constexpr bool kHasMargins = kSecond && kOutputs[kSecond].dims[0] == 3 && kOutputs[kSecond].dims[1] == 1 && kOutputs[kSecond].dims[2] == 1;

inline Unusable unusable_reason(const std::vector<Tensor>& outputs) {
    for (int n = 0; kHasMargins && n < 3; ++n)
        if (outputs[kSecond][n] < 1) return Unusable(n + 1);
    return Unusable::No;
}

inline std::vector<double> threshold_ratios(const Tensor& scores, double threshold) {
    std::vector<double> ratios;
    for (const float value : scores) ratios.push_back(std::max(double(value), 0.0) / std::max(threshold, 1e-6));
    return ratios;
}

// Returns the box of each group of touching cells that reach the threshold, with its highest ratio as its score.
inline std::vector<Answer> anomalous_regions(std::vector<double> unvisited, const Image& image) {
    const Frame frame(image);
    const auto x = [&](int column) { return float(clip(frame.photo_x(double(column) * kWidth / kColumns), 0, frame.photo_width)); };
    const auto y = [&](int row) { return float(clip(frame.photo_y(double(row) * kHeight / kRows), 0, frame.photo_height)); };
    std::vector<Answer> regions;
    for (int first = 0; first < kRows * kColumns; ++first) {
        if (unvisited[first] < 1) continue;
        Answer region(0, "", 0, 3e38f, 3e38f, 0, 0);
        for (std::vector<int> pending(1, first); !pending.empty();) {
            const int cell = pending.back(), row = cell / kColumns, column = cell % kColumns;
            pending.pop_back();
            if (unvisited[cell] < 1) continue;
            region.score = std::max(region.score, float(unvisited[cell]));
            region.x1 = std::min(region.x1, x(column)), region.x2 = std::max(region.x2, x(column + 1));
            region.y1 = std::min(region.y1, y(row)), region.y2 = std::max(region.y2, y(row + 1));
            unvisited[cell] = 0;
            for (int r = std::max(row - 1, 0); r <= std::min(row + 1, kRows - 1); ++r)
                for (int c = std::max(column - 1, 0); c <= std::min(column + 1, kColumns - 1); ++c) pending.push_back(r * kColumns + c);
        }
        rotate_to_buffer(image, region);
        regions.push_back(region);
    }
    keep_best(regions, regions.size());
    return regions;
}

struct AnomalyKind : KindBase {
    static constexpr Task task = Task::Anomaly;
    static constexpr bool has_mask = true;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const std::vector<double> ratios = threshold_ratios(outputs[0], threshold);
        const Unusable unusable = unusable_reason(outputs);
        const double least = unusable == Unusable::No ? 0 : 1;  // so that it is never passed
        const double anomaly = std::max(*std::max_element(ratios.begin(), ratios.end()), least);
        Answer verdict(anomaly >= 1, kClasses[anomaly >= 1], float(std::max(anomaly, 1.0) / (1 + anomaly)));
        verdict.anomaly = float(anomaly);
        verdict.unusable = unusable;
        for (const Answer& region : anomalous_regions(ratios, image)) verdict.regions.push_back({{region.x1, region.y1, region.x2, region.y2}});
        return {verdict};
    }

    // Returns each pixel's heat, from 0 to 255 on a scale that never saturates, with the threshold at 128.
    static Mask mask(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Frame frame(image);
        std::vector<double> levels = threshold_ratios(outputs[0], threshold);
        for (double& level : levels) level = 256 * level / (1 + level);
        const std::vector<BilinearWeight> across = bilinear_weights(frame.photo_width, frame.width, frame.left, kWidth, kColumns);
        const std::vector<BilinearWeight> down = bilinear_weights(frame.photo_height, frame.height, frame.top, kHeight, kRows);
        const auto in_row = [&](int row, const BilinearWeight& at) {
            const double* cells = &levels[size_t(row) * kColumns];
            return cells[at.first] + (cells[at.second] - cells[at.first]) * at.weight;
        };
        Mask heat(size_t(image.width) * image.height);
        for (size_t y = 0; y < down.size(); ++y) {
            for (size_t x = 0; x < across.size(); ++x) {
                const double upper = in_row(down[y].first, across[x]), lower = in_row(down[y].second, across[x]);
                float column = x + 0.5f, row = y + 0.5f;
                rotate_to_buffer(image, column, row);
                heat[size_t(row) * image.width + size_t(column)] = static_cast<unsigned char>(std::min(upper + (lower - upper) * down[y].weight, 255.0));
            }
        }
        return heat;
    }

    static Tensor fingerprint(const Answer& verdict, const Image&) {
        Tensor numbers = {verdict.anomaly, float(verdict.regions.size()), 0, 0, 0, 0};
        for (const std::array<float, 4>& region : verdict.regions)
            for (int side = 0; side < 4; ++side) numbers[2 + side] += region[side];
        if (kHasMargins) numbers.push_back(float(verdict.unusable));
        return numbers;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_ANOMALY_H
