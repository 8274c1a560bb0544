// A classifier's answers.
#ifndef EDGEPIPE_CLASSES_H
#define EDGEPIPE_CLASSES_H

#include "edgepipe_core.h"

namespace edgepipe {
namespace detail {

struct ClassesKind : KindBase {
    static constexpr Task task = is_same_text(kTaskName, "binary") ? Task::Binary : Task::Classification;

    // In double, where scores that float would round to one value keep their order.
    static std::vector<Answer> answers(const std::vector<Tensor>& outputs, const Image&, double) {
        std::vector<double> values(outputs[0].begin(), outputs[0].end());
        // A binary logit is moved so that its threshold lies at a score of 0.5.
        if (task == Task::Binary) values.insert(values.begin(), std::log(kBinaryThreshold / (1 - kBinaryThreshold)));
        const double highest = *std::max_element(values.begin(), values.end());
        double total = 0;
        std::vector<int> labels;
        for (double& value : values) {
            value = std::exp(value - highest);
            total += value;
            labels.push_back(int(labels.size()));
        }
        std::stable_sort(labels.begin(), labels.end(), [&](int a, int b) { return values[a] > values[b]; });
        labels.resize(std::min(labels.size(), kMaxAnswers));
        std::vector<Answer> best;
        for (const int label : labels) best.push_back({label, kClasses[label], float(values[label] / total), 0, 0, 0, 0, {}});
        return best;
    }
};

}  // namespace detail
}  // namespace edgepipe

#endif  // EDGEPIPE_CLASSES_H
