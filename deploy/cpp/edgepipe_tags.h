// Any number of tags, each with a threshold of its own.
#ifndef EDGEPIPE_TAGS_H
#define EDGEPIPE_TAGS_H

#include "edgepipe_core.h"

namespace edgepipe {

constexpr double kEveryTag = -1;  // as the score threshold, it gives every tag with its score

namespace detail {

struct TagsKind : KindBase {
    static constexpr Task task = Task::Tags;

    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image&, double threshold) {
        std::vector<Answer> tags;
        for (int tag = 0; tag < kClassCount; ++tag) {
            const float score = sigmoid(outputs[0][tag]);
            if (threshold < 0 || score >= kThresholds[tag]) tags.emplace_back(tag, kClasses[tag], score);
        }
        keep_best(tags, tags.size());
        return tags;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_TAGS_H
