// Boxes with keypoints, in the upright image's pixels.
#ifndef EDGEPIPE_KEYPOINTS_H
#define EDGEPIPE_KEYPOINTS_H

#include "edgepipe_boxes.h"

namespace edgepipe {
namespace detail {

inline std::vector<Answer> decode_keypoints(const std::vector<Tensor>& maps, const Image& image, double threshold) {
    const Frame frame(image);
    std::vector<Candidate> sources;
    std::vector<Answer> answers = select_boxes(maps, image, threshold, &sources);
    for (size_t n = 0; n < answers.size(); ++n) {
        const Candidate& c = sources[n];
        const int cells = kOutputs[c.level].dims[1] * kOutputs[c.level].dims[2];
        for (int point = 0; point < kPointCount; ++point) {
            const float* raw = &maps[kLevels + c.level][3 * point * cells + c.cell];
            const double x = (c.x1 + c.x2) / 2 + raw[0] * (c.x2 - c.x1), y = (c.y1 + c.y2) / 2 + raw[cells] * (c.y2 - c.y1);
            answers[n].points.push_back({float(frame.photo_x(x)), float(frame.photo_y(y)), sigmoid(raw[2 * cells])});
        }
    }
    return answers;
}

struct KeypointsKind : BoxesKind {
    static constexpr Task task = Task::Keypoints;
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        return decode_keypoints(outputs, image, threshold);
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_KEYPOINTS_H
