// From outputs to answers, for the bundle's own kind of answer.
#ifndef EDGEPIPE_ANSWERS_H
#define EDGEPIPE_ANSWERS_H

#include "edgepipe_core.h"
#include "edgepipe_tiles.h"
#include EDGEPIPE_KIND_HEADER

namespace edgepipe {

using Kind = detail::EDGEPIPE_KIND;
constexpr Task kTask = Kind::task;
constexpr bool kHasBoxes = Kind::has_boxes;

namespace detail {

inline Error check_outputs(const std::vector<Tensor>& outputs, const Image& image) {
    if (kTask == Task::Raw) return "this model has no decoding; ask run() for tensors";
    if (image.width < 1 || image.height < 1) return "the image has no pixels";
    for (size_t n = 0; n < kOutputCount; ++n) {
        if (outputs.size() != kOutputCount || outputs[n].size() != kOutputs[n].size()) return "the outputs have the wrong size";
        if (!std::all_of(outputs[n].begin(), outputs[n].end(), is_finite))
            return "the model's outputs are not finite; run the self-test on this device";
    }
    return nullptr;
}

}  // namespace detail

// Decodes the answers in the network's outputs, best first. Only the image's size and turns are read.
inline Error decode(const std::vector<Tensor>& outputs, const Image& image, std::vector<Answer>& answers,
                    double score_threshold = kScoreThreshold) {
    answers.clear();
    if (Error error = detail::check_outputs(outputs, image)) return error;
    answers = Kind::answers(outputs, image, score_threshold);
    for (size_t n = 0; kHasBoxes && n < answers.size(); ++n) detail::rotate_to_buffer(image, answers[n]);
    return nullptr;
}

inline Error decode(const std::vector<Tensor>& outputs, const Image& image, Mask& mask, double score_threshold = kScoreThreshold) {
    mask.clear();
    if (!Kind::has_mask) return "this model gives no mask";
    if (Error error = detail::check_outputs(outputs, image)) return error;
    mask = Kind::mask(outputs, image, score_threshold);
    return nullptr;
}

// Answers for an image, on tiles too if the model has them. `network(image, outputs)` returns an Error.
template <class Network>
Error answer(Network network, const Image& image, std::vector<Answer>& answers, double score_threshold = kScoreThreshold) {
    answers.clear();
    std::vector<Tensor> outputs;
    if (Error error = network(image, outputs)) return error;
    const std::vector<detail::Rect> views = detail::tile_views(image);
    if (views.size() == 1) return decode(outputs, image, answers, score_threshold);
    std::vector<std::vector<Answer>> per_view;
    for (const detail::Rect& view : views) {
        const Image part = detail::crop(image, view);
        if (Error error = per_view.empty() ? nullptr : network(part, outputs)) return error;
        if (Error error = detail::check_outputs(outputs, part)) return error;
        per_view.push_back(Kind::answers(outputs, part, score_threshold));
    }
    answers = Kind::merge_tile_predictions(views, per_view, score_threshold);
    for (Answer& merged : answers) detail::rotate_to_buffer(image, merged);
    return nullptr;
}

}  // namespace edgepipe

#endif  // EDGEPIPE_ANSWERS_H
