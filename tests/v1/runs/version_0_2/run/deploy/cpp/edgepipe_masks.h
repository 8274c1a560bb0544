// A segmenter's answers.
#ifndef EDGEPIPE_MASKS_H
#define EDGEPIPE_MASKS_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

// The two cells on either side of a pixel along one axis, and the share of the second.
struct Between {
    int first, second;
    float share;
};

inline std::vector<Between> between(int pixels, int scaled, int corner, int input, int cells) {
    std::vector<Between> found;
    for (int pixel = 0; pixel < pixels; ++pixel) {
        const double in_cells = ((pixel + 0.5) * scaled / pixels + corner) * cells / input - 0.5;
        const double at = std::min(std::max(in_cells, 0.0), cells - 1.0);
        found.push_back({int(at), std::min(int(at) + 1, cells - 1), float(at - int(at))});
    }
    return found;
}

// The classes that have the highest logit in some cell. Only these compete for pixels.
inline std::vector<int> leading(const Tensor& logits, int cells) {
    Tensor highest(logits.begin(), logits.begin() + cells);
    for (size_t at = 0; at < logits.size(); ++at) highest[at % cells] = std::max(highest[at % cells], logits[at]);
    std::vector<int> found;
    for (int label = 0; label < kClassCount; ++label) {
        int cell = 0;
        while (cell < cells && logits[label * cells + cell] < highest[cell]) ++cell;
        if (cell < cells) found.push_back(label);
    }
    return found;
}

inline Mask class_of_each_pixel(const Tensor& logits, const Image& image) {
    const Placement place(image);
    const int rows = kOutputs[0].dims[1], columns = kOutputs[0].dims[2];
    const std::vector<Between> across = between(place.photo_width, place.width, place.left, kWidth, columns);
    const std::vector<Between> down = between(place.photo_height, place.height, place.top, kHeight, rows);
    const std::vector<int> labels = leading(logits, rows * columns);
    const std::ptrdiff_t row = image.width, bottom = (image.height - 1) * row, right = row - 1;
    const std::ptrdiff_t starts[] = {0, bottom, bottom + right, right}, steps[] = {1, -row, -1, row};
    Mask found(size_t(image.width) * image.height);
    Tensor line(columns), highest;
    for (size_t y = 0; y < down.size(); ++y) {
        unsigned char* out = &found[starts[image.turns] + std::ptrdiff_t(y) * steps[(image.turns + 3) % 4]];
        highest.assign(across.size(), -3e38f);
        for (const int label : labels) {
            const float* above = &logits[(label * rows + down[y].first) * columns];
            const float* below = &logits[(label * rows + down[y].second) * columns];
            for (int c = 0; c < columns; ++c) line[c] = above[c] + (below[c] - above[c]) * down[y].share;
            for (size_t x = 0; x < across.size(); ++x) {
                const float left = line[across[x].first], value = left + (line[across[x].second] - left) * across[x].share;
                if (value <= highest[x]) continue;
                highest[x] = value;
                out[std::ptrdiff_t(x) * steps[image.turns]] = static_cast<unsigned char>(label);
            }
        }
    }
    return found;
}

// The classes in a mask, each with its share of the pixels as its score.
inline std::vector<Answer> shares(const Mask& mask) {
    size_t counts[256] = {};
    for (const unsigned char label : mask) ++counts[label];
    std::vector<Answer> found;
    for (int label = 0; label < std::min(kClassCount, 256); ++label)
        if (counts[label]) found.push_back({label, kClasses[label], float(double(counts[label]) / mask.size()), 0, 0, 0, 0, {}});
    keep_best(found, found.size());
    return found;
}

struct MasksKind : KindBase {
    static constexpr Task task = Task::Segmentation;
    static constexpr bool has_mask = true;
    static Mask mask(const std::vector<Tensor>& outputs, const Image& image, double) { return class_of_each_pixel(outputs[0], image); }
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double) {
        return shares(class_of_each_pixel(outputs[0], image));
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_MASKS_H
