// Boxes from queries, each of which looks for one object, so that there is no NMS.
#ifndef EDGEPIPE_QUERIES_H
#define EDGEPIPE_QUERIES_H

#include "edgepipe_boxes.h"

namespace edgepipe {
namespace detail {

constexpr bool kExclusive = same_text(kTaskName, "exclusive_queries");

struct QueriesKind : BoxesKind {
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image& image, double threshold) {
        const Placement place(image);
        std::vector<Answer> found;
        for (int query = 0; query < kOutputs[0].dims[0]; ++query) {
            const float *box = &outputs[0][4 * query], *values = &outputs[1][size_t(query) * kClassCount];
            const double x = box[0], y = box[1], across = box[2] / 2.0, down = box[3] / 2.0;
            const Candidate c = {0, 0, query, 0, (x - across) * kWidth, (y - down) * kHeight, (x + across) * kWidth, (y + down) * kHeight};
            const Answer shown = in_photo(c, place);
            if (!(shown.x2 > shown.x1 && shown.y2 > shown.y1)) continue;
            const int best = int(std::max_element(values, values + kClassCount) - values);
            for (int label = 0; label < kClassCount; ++label) {
                const float score = kExclusive ? std::exp(values[label]) : sigmoid(values[label]);
                if (score >= threshold && (label == best || !kExclusive))
                    found.emplace_back(label, kClasses[label], score, shown.x1, shown.y1, shown.x2, shown.y2);
            }
        }
        keep_best(found, kMaxAnswers);
        return found;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_QUERIES_H
