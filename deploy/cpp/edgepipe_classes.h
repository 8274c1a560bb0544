// A classifier's answers.
#ifndef EDGEPIPE_CLASSES_H
#define EDGEPIPE_CLASSES_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

inline std::vector<Answer> classes(Tensor logits) {
    // A binary logit is moved so that its threshold lies at a score of 0.5.
    if (kTask == Task::Binary) logits.insert(logits.begin(), float(std::log(kBinaryThreshold / (1 - kBinaryThreshold))));
    const float highest = *std::max_element(logits.begin(), logits.end());
    float total = 0;
    for (float& value : logits) total += value = std::exp(value - highest);
    std::vector<Answer> found;
    for (size_t label = 0; label < logits.size(); ++label)
        found.push_back({int(label), kClasses[label], logits[label] / total, 0, 0, 0, 0, {}});
    keep_best(found, kMaxAnswers);
    return found;
}

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_CLASSES_H
