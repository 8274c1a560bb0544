// A segmenter's answers.
#ifndef EDGEPIPE_MASKS_H
#define EDGEPIPE_MASKS_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

// The two cells on either side of a pixel along one axis, and the weight of the second.
struct BilinearWeight {
    int first, second;
    float weight;
};

inline std::vector<BilinearWeight> bilinear_weights(int pixels, int scaled, int corner, int input, int cells) {
    std::vector<BilinearWeight> weights;
    for (int pixel = 0; pixel < pixels; ++pixel) {
        const double in_cells = ((pixel + 0.5) * scaled / pixels + corner) * cells / input - 0.5;
        const double at = clip(in_cells, 0, cells - 1);
        weights.push_back({int(at), std::min(int(at) + 1, cells - 1), float(at - int(at))});
    }
    return weights;
}

// Returns the classes that have the highest logit in some cell. Only these compete for pixels.
inline std::vector<int> competing_classes(const Tensor& logits, int cells) {
    Tensor highest(logits.begin(), logits.begin() + cells);
    for (size_t at = 0; at < logits.size(); ++at) highest[at % cells] = std::max(highest[at % cells], logits[at]);
    std::vector<int> labels;
    for (int label = 0; label < kClassCount; ++label) {
        int cell = 0;
        while (cell < cells && logits[label * cells + cell] < highest[cell]) ++cell;
        if (cell < cells) labels.push_back(label);
    }
    return labels;
}

inline Mask upsample_argmax(const Tensor& logits, const Image& image) {
    const Frame frame(image);
    const int rows = kOutputs[0].dims[1], columns = kOutputs[0].dims[2];
    const std::vector<BilinearWeight> across = bilinear_weights(frame.photo_width, frame.width, frame.left, kWidth, columns);
    const std::vector<BilinearWeight> down = bilinear_weights(frame.photo_height, frame.height, frame.top, kHeight, rows);
    const std::vector<int> labels = competing_classes(logits, rows * columns);
    const std::ptrdiff_t row = image.width, bottom = (image.height - 1) * row, right = row - 1;
    const std::ptrdiff_t starts[] = {0, bottom, bottom + right, right}, steps[] = {1, -row, -1, row};
    Mask mask(size_t(image.width) * image.height);
    Tensor line(columns), highest;
    for (size_t y = 0; y < down.size(); ++y) {
        unsigned char* out = &mask[starts[image.turns] + std::ptrdiff_t(y) * steps[(image.turns + 3) % 4]];
        highest.assign(across.size(), -3e38f);
        for (const int label : labels) {
            const float* above = &logits[(label * rows + down[y].first) * columns];
            const float* below = &logits[(label * rows + down[y].second) * columns];
            for (int c = 0; c < columns; ++c) line[c] = above[c] + (below[c] - above[c]) * down[y].weight;
            for (size_t x = 0; x < across.size(); ++x) {
                const float left = line[across[x].first], value = left + (line[across[x].second] - left) * across[x].weight;
                if (value <= highest[x]) continue;
                highest[x] = value;
                out[std::ptrdiff_t(x) * steps[image.turns]] = static_cast<unsigned char>(label);
            }
        }
    }
    return mask;
}

// Returns the classes in a mask, each with its share of the pixels as its score.
inline std::vector<Answer> class_shares(const Mask& mask) {
    size_t counts[256] = {};
    for (const unsigned char label : mask) ++counts[label];
    std::vector<Answer> answers;
    for (int label = 0; label < std::min(kClassCount, 256); ++label)
        if (counts[label]) answers.push_back({label, kClasses[label], float(double(counts[label]) / mask.size()), 0, 0, 0, 0, {}});
    keep_best(answers, answers.size());
    return answers;
}

struct MasksKind : KindBase {
    static constexpr Task task = Task::Segmentation;
    static constexpr bool has_mask = true;
    static Mask mask(const std::vector<Tensor>& outputs, const Image& image, double) { return upsample_argmax(outputs[0], image); }
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double) {
        return class_shares(upsample_argmax(outputs[0], image));
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_MASKS_H
