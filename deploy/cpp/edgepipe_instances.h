// Boxes, each with a mask. A mask goes from the network's cells straight to run lengths, in the buffer's own pixels.
#ifndef EDGEPIPE_INSTANCES_H
#define EDGEPIPE_INSTANCES_H

#include "edgepipe_boxes.h"

namespace edgepipe {

// Calls visit(x, top, bottom) for each stretch of a column that lies in the mask. `height` is the buffer's.
template <class Visit>
void each_stretch(const Answer& answer, int height, Visit visit) {
    size_t at = 0;
    for (size_t n = 0; n < answer.runs.size(); ++n) {
        const size_t end = at + answer.runs[n];
        for (; n % 2 && at < end; at = (at / height + 1) * height)
            visit(int(at / height), int(at % height), int(std::min(end - at / height * height, size_t(height))));
        at = end;
    }
}

namespace detail {

constexpr int kShapeTerms = 6, kFingerprintPadding = 2000;

// Along one axis of the input: the cells around a box, and the buffer's pixels in it.
struct Span {
    std::vector<int> cells;
    std::vector<double> offsets, knots;  // each cell's place within the box, and in the buffer; the knots rise
    int first, end;

    Span(int axis, double start, double stop, const Frame& frame, bool is_reversed) {
        const int count = kOutputs[kOutputCount - 1].dims[2 - axis], side = axis ? frame.photo_height : frame.photo_width;
        const double cell = double(axis ? kHeight : kWidth) / count;
        const auto in_photo = [&](double value) { return axis ? frame.photo_y(value) : frame.photo_x(value); };
        const auto pixel = [&](double edge) { return int(std::ceil(clip(in_photo(edge), 0, side) - 0.5)); };
        const int low = int(clip(std::floor(start / cell - 0.5), 0, count - 1));
        const int high = int(clip(std::ceil(stop / cell - 0.5), low, count - 1));
        for (int n = 0; n <= high - low; ++n) {
            cells.push_back(is_reversed ? high - n : low + n);
            const double centre = (cells.back() + 0.5) * cell;
            offsets.push_back((centre - (start + stop) / 2) / std::max((stop - start) / 2, cell));
            knots.push_back(is_reversed ? side - in_photo(centre) : in_photo(centre));
        }
        first = is_reversed ? side - pixel(stop) : pixel(start);
        end = is_reversed ? side - pixel(start) : pixel(stop);
    }
};

// Returns the logits of the cells around a box, a list for each column of the buffer.
inline std::vector<std::vector<double>> cell_logits(const std::vector<Tensor>& outputs, const Candidate& c, const Span& x, const Span& y, bool is_turned) {
    const int* dims = kOutputs[kOutputCount - 1].dims;
    std::vector<double> weights;
    for (int channel = 0; channel < dims[0] + kShapeTerms; ++channel) weights.push_back(value_at(outputs[kLevels + c.level], c, channel));
    const double* w = &weights[dims[0]];
    std::vector<std::vector<double>> logits((is_turned ? y : x).cells.size(), std::vector<double>((is_turned ? x : y).cells.size()));
    for (size_t i = 0; i < x.cells.size(); ++i) {
        for (size_t j = 0; j < y.cells.size(); ++j) {
            const double u = x.offsets[i], v = y.offsets[j];
            double logit = w[0] + (w[1] + w[3] * u) * u + (w[2] + w[4] * u + w[5] * v) * v;
            for (int k = 0; k < dims[0]; ++k) logit += weights[k] * outputs.back()[(size_t(k) * dims[1] + y.cells[j]) * dims[2] + x.cells[i]];
            (is_turned ? logits[j][i] : logits[i][j]) = logit;
        }
    }
    return logits;
}

// Down each column of pixels, the mask starts or ends where the interpolated logit passes 0.
inline std::vector<size_t> mask_edges(const std::vector<std::vector<double>>& logits, const Span& across, const Span& down, int height) {
    std::vector<size_t> edges;
    const auto add = [&](int x, double y) {
        const size_t edge = size_t(x) * height + size_t(clip(y, down.first, down.end));
        if (!edges.empty() && edges.back() == edge) edges.pop_back();
        else edges.push_back(edge);
    };
    size_t left = 0;
    for (int x = across.first; x < across.end; ++x) {
        while (left + 1 < across.knots.size() && across.knots[left + 1] <= x + 0.5) ++left;
        const size_t right = std::min(left + 1, across.knots.size() - 1);
        const double share = left == right ? 0 : std::max((x + 0.5 - across.knots[left]) / (across.knots[right] - across.knots[left]), 0.0);
        double upper = 0;
        for (size_t row = 0; row < down.knots.size(); ++row) {
            const double lower = logits[left][row] * (1 - share) + logits[right][row] * share;
            if ((upper > 0) != (lower > 0))
                add(x, row ? std::ceil(down.knots[row - 1] + (down.knots[row] - down.knots[row - 1]) * upper / (upper - lower) - 0.5) : down.first);
            upper = lower;
        }
        if (upper > 0) add(x, down.end);
    }
    return edges;
}

struct InstancesKind : BoxesKind {
    static constexpr Task task = Task::Instances;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Frame frame(image);
        const bool is_turned = image.turns % 2;
        std::vector<Candidate> sources;
        std::vector<Answer> instances = select_boxes(outputs, image, threshold, &sources);
        for (size_t n = 0; n < instances.size(); ++n) {
            const Candidate& c = sources[n];
            const Span x(0, c.x1, c.x2, frame, image.turns == 1 || image.turns == 2), y(1, c.y1, c.y2, frame, image.turns >= 2);
            std::vector<size_t> edges = mask_edges(cell_logits(outputs, c, x, y, is_turned), is_turned ? y : x, is_turned ? x : y, image.height);
            const size_t pixels = size_t(image.width) * image.height;
            if (edges.empty() || edges.back() != pixels) edges.push_back(pixels);
            for (size_t run = 0; run < edges.size(); ++run) {
                instances[n].runs.push_back(uint32_t(edges[run] - (run ? edges[run - 1] : 0)));
                instances[n].area += run % 2 * instances[n].runs.back();
            }
        }
        return instances;
    }

    // Returns how much of its box the mask fills, and the same weighted by x and by y within the box.
    static Tensor fingerprint(const Answer& a, const Image& image) {
        const double width = a.x2 - a.x1, height = a.y2 - a.y1, padded_area = width * height + kFingerprintPadding;
        double across = 0, down = 0;
        each_stretch(a, image.height, [&](int x, int top, int bottom) {
            across += (bottom - top) * (x - a.x1) / (width + 1);
            down += (bottom - top) * ((top + bottom - 1) / 2.0 - a.y1) / (height + 1);
        });
        return {float(a.area / padded_area), float(across / padded_area), float(down / padded_area)};
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_INSTANCES_H
