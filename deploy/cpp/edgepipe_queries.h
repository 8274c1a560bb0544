// Boxes from queries, each of which looks for one object, so that there is no NMS.
#ifndef EDGEPIPE_QUERIES_H
#define EDGEPIPE_QUERIES_H

#include "edgepipe_boxes.h"

namespace edgepipe {
namespace detail {

constexpr bool kExclusive = is_same_text(kTaskName, "exclusive_queries");

struct QueriesKind : BoxesKind {
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Frame frame(image);
        std::vector<Answer> detections;
        for (int query = 0; query < kOutputs[0].dims[0]; ++query) {
            const float *box = &outputs[0][4 * query], *values = &outputs[1][size_t(query) * kClassCount];
            const double x = box[0], y = box[1], half_width = box[2] / 2.0, half_height = box[3] / 2.0;
            const Candidate c = {0, 0, query, 0, (x - half_width) * kWidth, (y - half_height) * kHeight, (x + half_width) * kWidth, (y + half_height) * kHeight};
            const Answer clipped = clip_to_photo(c, frame);
            if (!(clipped.x2 > clipped.x1 && clipped.y2 > clipped.y1)) continue;
            const int best = int(std::max_element(values, values + kClassCount) - values);
            for (int label = 0; label < kClassCount; ++label) {
                const float score = kExclusive ? std::exp(values[label]) : sigmoid(values[label]);
                if (score >= class_threshold(threshold, label) && (label == best || !kExclusive))
                    detections.emplace_back(label, kClasses[label], score, clipped.x1, clipped.y1, clipped.x2, clipped.y2);
            }
        }
        keep_best(detections, kMaxAnswers);
        return detections;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_QUERIES_H
